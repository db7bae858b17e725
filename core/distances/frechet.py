"""The Fréchet distance between Gaussians fitted to two sets of features."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from shiftproof.core.progress import Progress, no_progress


@dataclass(frozen=True)
class Moments:
    """The mean and scatter of features, in float64. Adding two gives the pooled set's."""

    count: int
    mean: Tensor
    # The sum of the centred features' outer products.
    scatter: Tensor

    @classmethod
    def of(cls, features: Tensor) -> Self:
        features = features.double()
        mean = features.mean(dim=0)
        centred = features - mean
        return cls(len(features), mean, centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.mean - self.mean
        scatter = torch.addr(self.scatter, shift, shift, alpha=self.count * other.count / count)
        return Moments(count, self.mean + shift * other.count / count, scatter.add_(other.scatter))

    @property
    def covariance(self) -> Tensor:
        return self.scatter / (self.count - 1)


def frechet_distance(first: Moments, second: Moments, progress: Progress = no_progress) -> float:
    """Return ‖μ₁−μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½), the square that FID is by custom."""
    one, other = first.covariance, second.covariance
    # Σ₁Σ₂ has the eigenvalues of the symmetric Σ₁^½Σ₂Σ₁^½, which stay real when Σ is singular.
    values, vectors = torch.linalg.eigh(one)
    progress(0.5)
    root = vectors * values.clamp_min(0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ other @ root).clamp_min(0).sqrt().sum()
    progress(1.0)
    distance = (first.mean - second.mean).square().sum() + one.trace() + other.trace() - 2 * overlap
    return max(float(distance), 0.0)
