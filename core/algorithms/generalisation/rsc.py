"""Representation self-challenging, by Huang et al., in DomainBed's form."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Algorithm, Batch


class RSC(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        kept = self._kept(features, batch.labels)
        return cross_entropy(self.network.head(features * kept), batch.labels)

    @torch.no_grad()
    def _kept(self, features: Tensor, labels: Tensor) -> Tensor:
        head = self.network.head

        def confidence(given: Tensor) -> Tensor:
            logits: Tensor = head(given)
            return logits.softmax(dim=1).gather(1, labels[:, None])

        # The head is linear, so the true logit's gradient is that class's weights.
        slopes = head.weight
        cut = slopes.quantile(1 - self.hparams["rsc_f_drop_factor"], dim=1, keepdim=True)
        minor = (slopes < cut)[labels]
        harm = confidence(features) - confidence(features * minor)
        return minor | (harm < harm.quantile(1 - self.hparams["rsc_b_drop_factor"]))
