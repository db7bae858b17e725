"""The device of the tests in tests/gpu, and what they share. It needs only unittest and `core`.

TEST_DEVICE names it: `cuda`, `mock`, or `cpu`, which can compile. Without one, any GPU is used.
"""

import copy
import os
import tempfile
import unittest
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from shiftproof.benchmarks.methods.trainings import Setup
from shiftproof.benchmarks.methods.zoo import default_recipe
from shiftproof.core.training.loop import train
from shiftproof.core.training.splits import TrainingSplits

CPU = torch.device("cpu")
_NAMED = os.environ.get("TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
if _NAMED == "mock":
    from support import mock_device

    DEVICE = mock_device.install()
else:
    DEVICE = torch.device(_NAMED or "cpu")
# A GPU rounds differently and has random numbers of its own. The others repeat the CPU's.
IS_GPU = DEVICE.type == "cuda"


def recipe_for(algorithm, steps=200, **changes):
    plain = default_recipe("rotated_digits", "30", algorithm, steps, 0.1)
    fewer = {"attack_steps": 2} if "attack_steps" in plain.hparams else {}
    return replace(plain, **{"hparams": plain.hparams | fewer, "image_size": 16} | changes)


@cache
def digits():
    with tempfile.TemporaryDirectory() as unused:
        return Setup(recipe_for("erm"), Path(unused), Path(unused), CPU).open()


def target(count):
    """Return so many of the held-out domain's images, and their labels."""
    split = digits().scored("30").sample(count)
    return split[torch.arange(count)], split.labels


@cache
def noise_trained():
    """Return a network, trained on the CPU, that withstands some noise and small attacks."""
    recipe = recipe_for("erm", 150, sigma=0.25, smoothing="pixel")
    return train(recipe, TrainingSplits.of(recipe, digits()), CPU).network


@unittest.skipUnless(_NAMED, "needs a CUDA device, or TEST_DEVICE")
class DeviceTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_as_on_cpu(self, measure, model, *, on_gpu):
        """Require the same of `measure(model)` on both devices, within `on_gpu`, and return it."""
        found, expected = (measure(copy.deepcopy(model).to(each)) for each in (DEVICE, CPU))
        self.assert_alike(found, expected, on_gpu=on_gpu)
        return found

    def assert_alike(self, found, expected, *, on_gpu):
        tolerance = on_gpu if IS_GPU else 1e-4
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
