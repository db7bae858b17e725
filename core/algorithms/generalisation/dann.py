"""Domain-adversarial training, by Ganin et al., in DomainBed's form."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.alternating import Alternating


class DANN(Alternating):
    def new_discriminator(self) -> nn.Module:
        layers: list[nn.Module] = []
        width, hidden = self.network.head.in_features, int(self.hparams["mlp_width"])
        for _ in range(int(self.hparams["mlp_depth"]) - 1):
            layers += [nn.Linear(width, hidden), nn.Dropout(self.hparams["mlp_dropout"]), nn.ReLU()]
            width = hidden
        return nn.Sequential(*layers, nn.Linear(width, self.domains))

    def loss(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        risk = cross_entropy(self.network.head(features), batch.labels)
        return risk - self.hparams["dann_lambda"] * self._domain_loss(batch, features)

    def discriminator_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            features = self.network.features(batch.inputs)
        return self._domain_loss(batch, features.requires_grad_())

    def guess(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the discriminator's logits for the domain."""
        logits: Tensor = self.discriminator(features)
        return logits

    def pooled(self, errors: Tensor, labels: Tensor) -> Tensor:
        return errors.mean()

    def _domain_loss(self, batch: Batch, features: Tensor) -> Tensor:
        origins = torch.arange(self.domains, device=self.device)
        origins = origins.repeat_interleave(len(features) // self.domains)
        errors = cross_entropy(self.guess(features, batch.labels), origins, reduction="none")
        loss = self.pooled(errors, batch.labels)
        if weight := self.hparams["grad_penalty"]:
            (slopes,) = torch.autograd.grad(errors.sum(), features, create_graph=True)
            loss = loss + weight * slopes.square().sum(dim=1).mean()
        return loss
