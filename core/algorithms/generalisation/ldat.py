"""Adversarial training with a learnt low-rank perturbation (LDAT), by Wang et al."""

import torch
from torch import Tensor

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.priors import StructuredPrior, unit


class LDAT(StructuredPrior):
    def prepare(self) -> None:
        blueprint, rank = self.network.blueprint, int(self.hparams["ldat_rank"])
        planes, side = (self.domains, blueprint.channels), blueprint.image_size
        self.left = torch.randn(*planes, side, rank).to(self.device)
        self.right = torch.randn(*planes, rank, side).to(self.device)

    def ascended(self, batch: Batch) -> Tensor:
        left, right = self.left.detach().requires_grad_(), self.right.detach().requires_grad_()
        left_slope, right_slope = self.slopes(batch, self._change(left, right), left, right)
        rate = self.hparams["prior_lr"]
        self.left = self.left + rate * self.hparams["ldat_lr_b"] * unit(left_slope)
        self.right = self.right + rate * self.hparams["ldat_lr_a"] * unit(right_slope)
        return self._change(self.left, self.right)

    def _change(self, left: Tensor, right: Tensor) -> Tensor:
        """Return each domain's low-rank perturbation, one image for all its examples."""
        return self.shortened(left @ right)[:, None]
