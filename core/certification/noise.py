"""Smoothing noise: one sampler serves training, validation and certification."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from torch import Tensor

from shiftproof.core.catalogue.smoothings import SMOOTHINGS

Perturb = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Noise(ABC):
    sigma: float

    @abstractmethod
    def draw(self, images: Tensor) -> Perturb:
        """Draw once for each image, from the global generator.

        The function returned applies those draws to any batch of the same shape, differentiably.
        """


def make_noise(smoothing: str, sigma: float) -> Noise:
    kind: type[Noise] = resolve_name(SMOOTHINGS[smoothing].implementation)
    return kind(sigma)


def draw_or_none(noise: Noise | None, images: Tensor) -> Perturb:
    return (lambda unchanged: unchanged) if noise is None else noise.draw(images)
