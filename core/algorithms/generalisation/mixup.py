"""Mixup between domains, in DomainBed's form."""

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import cross_entropy, one_hot

from shiftproof.core.algorithms.base import Algorithm, Batch


class Mixup(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        order = torch.randperm(self.domains).to(self.device, non_blocking=True)
        # In float32, a small α underflows the sampler, which then answers one half.
        alpha = torch.full([self.domains], self.hparams["mixup_alpha"], dtype=torch.float64)
        shares = Beta(alpha, alpha).sample().to(batch.images, non_blocking=True)

        def blended(rows: Tensor) -> Tensor:
            """Blend each domain with the next one in a random ring."""
            ring = batch.by_domain(rows)[order]
            share = shares.view(-1, *[1] * (ring.ndim - 1))
            return (share * ring + (1 - share) * ring.roll(-1, dims=0)).flatten(0, 1)

        # The noise comes last: a blend of two draws would have less than σ.
        logits = self.network(batch.noisy(blended(batch.images)))
        return cross_entropy(logits, blended(one_hot(batch.labels, logits.shape[1])))
