"""Test a gradient against finite differences of the model's logits."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftproof.core.adapter.module import Adapter
from shiftproof.core.chunks import is_out_of_memory
from shiftproof.core.model_wrapper import seeded_everywhere

# Kinks spoil a long step, and rounding a short one. Powers of two are exact in float32.
_STEPS = (2**-13, 2**-16, 2**-20, 2**-10)
# A gradient is right if its relative error is under this, plus this many times the noise.
_TOLERANCE, _NOISE_FACTOR = 0.05, 3
# With more noise than this at every step, the model is too rough to have a useful gradient.
_ROUGH = 0.4
# A difference says nothing unless it is this many times float32's rounding of the logits.
_LEAST_SIGNAL = 30
_DIRECTIONS = 6


class _Measurement(NamedTuple):
    # For each image, the slope of the mix of logits.
    slopes: Tensor
    # The norm of all the logits' slopes.
    size: float
    # How far those on the two sides of the image disagree, through kinks and rounding.
    noise: float


class _Agreement(NamedTuple):
    # Both as shares of the slopes' size.
    error: float
    noise: float

    def holds(self) -> bool:
        return self.noise <= _ROUGH and self.error <= _TOLERANCE + _NOISE_FACTOR * self.noise


class FiniteDifferences:
    """A comparison of autograd with finite differences, on a random mix of the logits."""

    def __init__(self, adapter: Adapter, images: Tensor, size: int) -> None:
        self._adapter = adapter
        chosen = images[torch.linspace(0, len(images) - 1, size).long()].float().cpu()
        generator = torch.Generator().manual_seed(0)
        # Away from 0 and 1, and from flat regions, which sit on the kinks of ReLU and max-pooling.
        self._points = 0.01 + 0.96 * chosen + 0.02 * torch.rand(chosen.shape, generator=generator)

    def gradient(self) -> Tensor | None:
        """Return autograd's gradient, or None if it raises an error or gives only zeros."""
        points = self._points.clone().requires_grad_()
        try:
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(_mixed(self._logits(points)).sum(), points)
        except Exception as error:  # a backward pass can raise anything
            if is_out_of_memory(error):
                raise
            return None
        gradient = gradient.nan_to_num(0, 0, 0).double()
        return gradient if gradient.any() else None

    def confirm(self, gradient: Tensor) -> bool | None:
        """Return whether the gradient gives the slopes in random directions.

        Returns None if the logits move too little to tell.
        """
        found: dict[float, _Agreement] = {}
        for step in _STEPS:
            if agreement := self._agreement(gradient, step, directions=1):
                if agreement.error <= _TOLERANCE:
                    return True
                found[step] = agreement
        if not found:
            return None
        step = min(found, key=lambda step: found[step].noise)
        if found[step].holds():
            return True
        # One direction can mislead, where one image's slope outweighs the others'.
        return (self._agreement(gradient, step, _DIRECTIONS) or found[step]).holds()

    def prefer(self, gradient: Tensor, over: Tensor) -> bool:
        """Return whether one gradient is clearly nearer the truth, in the way that they differ."""
        if (gradient - over).norm() <= 0.01 * over.norm():
            return False
        direction = (gradient - over).sign().float()
        for step in _STEPS:
            if measured := self._measure(direction, step):
                error, other_error = (
                    (measured.slopes - _along(each, direction)).nan_to_num(0).norm()
                    for each in (gradient, over)
                )
                if error < other_error / 2:
                    return True
        return False

    def _agreement(self, gradient: Tensor, step: float, directions: int) -> _Agreement | None:
        generator, norms = torch.Generator().manual_seed(1), []
        for _ in range(directions):
            direction = torch.randn(gradient.shape, generator=generator).sign()
            if measured := self._measure(direction, step):
                error = (measured.slopes - _along(gradient, direction)).nan_to_num(0).norm()
                norms.append([float(error), measured.noise, measured.size])
        if not norms:
            return None
        error, noise, size = torch.tensor(norms, dtype=torch.float64).norm(dim=0)
        return _Agreement(float(error / size), float(noise / size))

    @torch.no_grad()
    def _measure(self, direction: Tensor, step: float) -> _Measurement | None:
        """Return central differences, or None if the logits move no more than by rounding."""
        high, low = (self._logits(self._points + way * step * direction) for way in (1, -1))
        rise, bend, level = (
            float(each.nan_to_num(0, 0, 0).norm())
            for each in (_centred(high - low), _centred(high + low - 2 * self._middle), high)
        )
        if rise <= _LEAST_SIGNAL * torch.finfo(torch.float32).eps * level:
            return None
        return _Measurement(_mixed(high - low) / (2 * step), rise / (2 * step), bend / (2 * step))

    @cached_property
    def _middle(self) -> Tensor:
        return self._logits(self._points)

    def _logits(self, points: Tensor) -> Tensor:
        with seeded_everywhere(0, self._adapter.device):
            logits: Tensor = self._adapter(points)
        return logits.double()


def _centred(logits: Tensor) -> Tensor:
    """Take away the shift that all classes share, which changes no answer."""
    return logits - logits.mean(dim=1, keepdim=True)


def _mixed(logits: Tensor) -> Tensor:
    weights = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).double()
    # Of one length for each image, so that no image's slope drowns another's.
    weights = normalize(_centred(weights)) * math.sqrt(logits.shape[1] - 1)
    return (logits * weights).sum(dim=1)


def _along(gradient: Tensor, direction: Tensor) -> Tensor:
    return (gradient * direction).flatten(1).sum(dim=1)
