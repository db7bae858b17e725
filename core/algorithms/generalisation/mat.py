"""Adversarial training with mixtures of learnt perturbations (MAT), by Wang et al."""

import torch
from torch import Tensor

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.priors import StructuredPrior, unit


class MAT(StructuredPrior):
    def prepare(self) -> None:
        blueprint, radius = self.network.blueprint, self.hparams["prior_radius"]
        image = (blueprint.channels, blueprint.image_size, blueprint.image_size)
        start = torch.randn(self.domains, int(self.hparams["mat_count"]), *image)
        self.perturbations = (2 * radius * start - radius).to(self.device)

    def ascended(self, batch: Batch) -> Tensor:
        stack = self.perturbations.detach().requires_grad_()
        shape = (*batch.by_domain(batch.labels).shape, stack.shape[1])
        mixture = torch.randn(shape, device=self.device, requires_grad=True)
        stack_slope, mixture_slope = self.slopes(batch, _mixed(mixture, stack), stack, mixture)
        moved = stack.detach() + self.hparams["prior_lr"] * unit(stack_slope)
        self.perturbations = self.shortened(moved)
        return _mixed(mixture + self.hparams["mat_mixture_lr"] * mixture_slope, self.perturbations)


def _mixed(logits: Tensor, stack: Tensor) -> Tensor:
    return torch.einsum("dnk,dkchw->dnchw", logits.softmax(dim=2), stack)
