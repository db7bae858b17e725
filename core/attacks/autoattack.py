"""The adapter for `pyautoattack`, which packages Croce and Hein's reference code.

Its standard suite runs here one attack at a time. That is the same computation, and it lets the
cascade verify each attack's examples and see what the black-box one broke alone.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import isqrt

import torch
from pyautoattack import AutoAttack, checks
from torch import Tensor
from torch.nn.functional import pad

from shiftproof.core.attacks.base import Stage
from shiftproof.core.attacks.gradient import Forward
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.errors import InputError
from shiftproof.core.model_wrapper import ModelWrapper

_ITERATIONS = 100
_QUERIES = 5000
MAX_TARGETS = 9
# Under ℓ2, Square starts from tiles of a fifth of the side.
_SMALLEST_SIDE = 5


def stages(classes: int) -> list[Stage]:
    # The preset asks for nine targets, and fails on an index when there are fewer.
    targets = min(MAX_TARGETS, classes - 1)

    def stage(name: str, passes: int, substitute: bool = False) -> Stage:
        run = partial(_run, name, targets)
        return Stage(name, run, passes, black_box=name == "square", substitute=substitute)

    # The targeted DLR loss needs four classes, and the untargeted one three.
    suite = [stage("apgd-ce", _ITERATIONS, substitute=classes == 2)]
    if classes >= 4:
        suite.append(stage("apgd-t", _ITERATIONS * targets))
    elif classes == 3:
        suite.append(stage("apgd-dlr", _ITERATIONS, substitute=True))
    return [*suite, stage("fab-t", 2 * _ITERATIONS * targets), stage("square", _QUERIES)]


def fits(images: Tensor) -> bool:
    return images.ndim == 4 and min(images.shape[2:]) >= _SMALLEST_SIDE


def _run(
    name: str, targets: int, subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat
) -> Tensor:
    if images.ndim != 4:
        raise InputError(
            f"AutoAttack needs images shaped N×C×H×W, not {tuple(images.shape)}. "
            "Add the missing axes, or leave it out of the attacks."
        )
    if name == "square" and threat.norm == "l2" and not _tiles_fit(*images.shape[2:]):
        return _square_on_canvas(subject, images, labels, threat)
    found = _reference(name, targets, subject, subject, images, labels, threat)
    if name != "fab-t":
        return found
    # FAB stops a hair past the boundary, where another batch's rounding can undo the break.
    further = threat.project(images + 1.05 * (found - images), images)
    return torch.where(subject.right(further, labels).view(-1, 1, 1, 1), found, further)


def _reference(
    name: str,
    targets: int,
    subject: ModelWrapper,
    forward: Forward,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
) -> Tensor:
    """Run one of the library's attacks on `forward`, and give its warnings to `subject`."""
    suite = AutoAttack(
        forward,
        eps=threat.epsilon,
        norm={"linf": "Linf", "l2": "L2"}[threat.norm],
        seed=torch.initial_seed(),
        device=images.device,
        version="standard",  # "custom" would keep five restarts
    )
    suite.attacks_to_run = [name]
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = targets
    with _contained(subject):
        found: Tensor
        found, _ = suite.run_standard_evaluation(
            images.contiguous(), labels, batch_size=len(images)
        )
    return found


def _tiles_fit(height: int, width: int) -> bool:
    """Whether ℓ2 Square can start. It fails where a tile would hang over the image's edge."""
    if height < _SMALLEST_SIDE:
        return False
    tile, margin = height // _SMALLEST_SIDE, height % _SMALLEST_SIDE // 2
    return tile == 1 or width < tile or margin <= min(height % tile, width % tile)


def _square_on_canvas(
    subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat
) -> Tensor:
    """Run Square on the same pixels in a shape that it takes: folded if thin, and padded."""
    channels, height, width = images.shape[1:]
    if height < _SMALLEST_SIDE:
        area = height * width
        height = max(side for side in range(1, isqrt(area) + 1) if area % side == 0)
        width = area // height
    padded = next(side for side in count(height) if _tiles_fit(side, width))
    canvas = pad(images.reshape(-1, channels, height, width), [0, 0, 0, padded - height])

    def cropped(batch: Tensor) -> Tensor:
        return batch[:, :, :height].reshape(-1, *images.shape[1:])

    def forward(batch: Tensor) -> Tensor:
        return subject(cropped(batch))

    return cropped(_reference("square", 0, subject, forward, canvas, labels, threat))


class _Warnings(logging.Filter):
    def __init__(self, subject: ModelWrapper) -> None:
        super().__init__()
        self._subject = subject

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage().partition(" See flags_doc.md")[0]
        # With three classes it warns against the targeted loss even when that is not in use.
        if "not possible to use the targeted DLR loss" not in message:
            self._subject.warn(f"autoattack: {message}")
        return False


@contextmanager
def _contained(subject: ModelWrapper) -> Iterator[None]:
    """Keep the library's warnings, and undo what it does to the process."""
    logger, collector = logging.getLogger("auto-attack"), _Warnings(subject)
    level, trace = logger.level, sys.gettrace()
    logger.setLevel(logging.WARNING)
    logger.addFilter(collector)
    # It never resets these counts, so one dynamic model would get every later one flagged.
    checks.funcs.update(dict.fromkeys(checks.funcs, 0))
    try:
        yield
    finally:
        sys.settrace(trace)
        logger.removeFilter(collector)
        logger.setLevel(level)
