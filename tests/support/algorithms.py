"""A tiny problem in float64, and the formulas that the tests of the algorithms share."""

from pkgutil import resolve_name

import torch
from torch import nn
from torch.nn.functional import softplus

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.networks.classifier import Blueprint, Classifier

SIZE, SIDE, WIDTH, EPSILON = 6, 4, 8, 0.1


def errors(logits, labels):
    return logits.exp().sum(dim=1).log() - logits[range(len(labels)), labels]


def risk(logits, labels):
    return errors(logits, labels).mean()


def gradient(value, module):
    weights = list(module.parameters())
    slopes = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([slope.flatten() for slope in slopes])


def left_gradient(module):
    return torch.cat([weight.grad.flatten() for weight in module.parameters()])


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


class Problem:
    """Every batch has smoothing noise, which leaves [0, 1] and must not be clipped."""

    def __init__(self, classes, domains=3, linear=False):
        torch.manual_seed(0)
        self.network = Classifier(Blueprint("small_cnn", 2, SIDE, classes))
        last = nn.Identity() if linear else nn.Tanh()
        self.network.featurizer = nn.Sequential(nn.Flatten(), nn.Linear(2 * SIDE**2, WIDTH), last)
        self.network.head = nn.Linear(WIDTH, classes)
        self.network.head.weight.data *= 6
        self.count = domains
        self.images = 0.2 + 0.6 * torch.rand(domains * SIZE, 2, SIDE, SIDE)
        self.labels = torch.randint(classes, [domains * SIZE])
        self.noise = torch.randn_like(self.images)

    @property
    def inputs(self):
        return self.images + self.noise

    def batch(self, step=0):
        return Batch(self.images, self.labels, lambda x: x + self.noise, self.count, step)

    def algorithm(self, name, **changes):
        entry = ALGORITHMS[name]
        hparams = {each.name: each.default for each in entry.hparams(digits=True)}
        assert changes.keys() <= hparams.keys()
        kind = resolve_name(entry.implementation)
        return kind(self.network, hparams | changes, Threat(EPSILON, "linf"), self.count)

    def domains(self):
        return list(zip(self.inputs.split(SIZE), self.labels.split(SIZE), strict=True))

    def risks(self):
        return [risk(self.network(images), labels) for images, labels in self.domains()]

    def watch(self):
        """A list that gains the input and the mode of each pass."""
        shown = []
        self.network.featurizer.register_forward_pre_hook(
            lambda module, given: shown.append((given[0].detach(), module.training))
        )
        return shown

    def slope(self, head):
        """Of a linear network's margin for class 1."""
        return (head.weight[1] - head.weight[0]) @ self.network.featurizer[1].weight

    def worst_errors(self, head):
        """The exact maximum over the ℓ∞ ball."""
        logits = head(self.network.featurizer(self.inputs))
        margins = (logits[:, 1] - logits[:, 0]) * (2 * self.labels - 1)
        return softplus(EPSILON * self.slope(head).abs().sum() - margins)
