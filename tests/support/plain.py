"""One small network with known figures, which must not depend on how it is packaged."""

from contextlib import contextmanager
from functools import cache

import pytest
import torch
from torch import nn

from shiftproof.core import certify, evaluate
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.catalogue.configs import AttackSettings, CertificateSettings
from shiftproof.core.certification.certifier import certify_examples


def network(second=None):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        convolution, head = nn.Conv2d(3, 8, 3), nn.Linear(288, 4)
        layers = [convolution, second or nn.Identity(), nn.Tanh(), nn.Flatten(), head]
        return nn.Sequential(*layers).eval(), torch.rand(40, 3, 8, 8)


IMAGES = network()[1]
LABELS = network()[0](IMAGES).argmax(dim=1)


def net(second=None):
    return network(second)[0]


class Calling(nn.Module):
    """A module whose `forward` is `function(self, images)`, with these attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, images):
        return self.function(self, images)


def around(function):
    """The network within `function(network, images)`."""
    return Calling(lambda self, images: function(self.net, images), net=net())


def attacked(model, images=IMAGES, labels=LABELS, **options):
    return evaluate(model, images, labels, **{"epsilon": 0.02, "attacks": ["pgd"]} | options)


def certified(model, images=IMAGES, labels=LABELS, **options):
    plain = {"sigma": 0.12, "radii": [0, 0.1], "samples": 300}
    return certify(model, images, labels, **plain | options)


both_calls = pytest.mark.parametrize("call", [attacked, certified])


def codes(report):
    return {warning.partition(":")[0] for warning in report.warnings}


@cache
def plain_outcomes():
    """For each example, as the service measures the bare network."""
    given = net(), IMAGES, LABELS
    attack = attack_examples(*given, AttackSettings(("pgd",), 0.02, "linf"), 0)
    settings = CertificateSettings(0.12, "pixel", 300, 0.001, (0, 0.1), "sequential")
    return attack.robust["pgd"], certify_examples(*given, settings, 0).radius


def assert_plain(model, images=IMAGES, labels=LABELS, warnings=frozenset()):
    robust, radius = plain_outcomes()
    attack, certificate = attacked(model, images, labels), certified(model, images, labels)
    assert (codes(attack), certificate.warnings) == (set(warnings), [])
    assert attack.accuracy == {"clean": 1, "pgd": 0.45}
    assert certificate.accuracy == {0: 0.9, 0.1: 0.6}
    assert torch.equal(attack.robust["pgd"], robust)
    assert torch.equal(certificate.radius, radius)


@contextmanager
def left_as_found(*models):
    def seen():
        modules = [module for model in models for module in model.modules()]
        tensors = [each for model in models for each in (*model.parameters(), *model.buffers())]
        return [getattr(module, "training", None) for module in modules], [
            (id(each), each.tolist(), each.requires_grad, each.grad is None or each.grad.tolist())
            for each in tensors
        ]

    before = seen()
    yield
    assert seen() == before
