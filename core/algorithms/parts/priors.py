"""The structured perturbations of Wang et al., which each domain keeps from step to step."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Algorithm, Batch

_LOSS_CAP = 2.0
_TINY = 1e-10


class StructuredPrior(Algorithm):
    @abstractmethod
    def ascended(self, batch: Batch) -> Tensor:
        """Take one ascent step, and return the change to each example: domains × examples × …"""

    def loss(self, batch: Batch) -> Tensor:
        return batch.risks(self._logits(batch, self.ascended(batch).detach())).sum()

    def slopes(self, batch: Batch, change: Tensor, *leaves: Tensor) -> tuple[Tensor, ...]:
        """Return the gradients of each domain's mean capped loss."""
        losses = cross_entropy(self._logits(batch, change), batch.labels, reduction="none")
        capped = batch.by_domain(losses.clamp(max=_LOSS_CAP)).mean(dim=1)
        return torch.autograd.grad(capped.sum(), leaves)

    def shortened(self, changes: Tensor) -> Tensor:
        """Clip each perturbation to the ℓ2 `prior_radius`, which is not the spec's ε."""
        lengths: Tensor = torch.linalg.vector_norm(changes, dim=(-3, -2, -1), keepdim=True)
        return changes * (self.hparams["prior_radius"] / (lengths + _TINY)).clamp(max=1)

    def _logits(self, batch: Batch, change: Tensor) -> Tensor:
        changed = (batch.by_domain(batch.images) + change).flatten(0, 1).clamp(0, 1)
        logits: Tensor = self.network(batch.noisy(changed))
        return logits


def unit(slopes: Tensor) -> Tensor:
    """Scale each domain's part to length 1."""
    dims = tuple(range(1, slopes.ndim))
    lengths: Tensor = torch.linalg.vector_norm(slopes, dim=dims, keepdim=True)
    return slopes / (lengths + _TINY)
