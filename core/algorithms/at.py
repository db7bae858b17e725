"""Adversarial training on the pooled source domains."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.attacks.pgd import ascend


class AdversarialTraining(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        assert self.threat is not None
        self.network.eval()
        adversarial = ascend(
            lambda images: self.network(batch.noisy(images)),
            batch.images,
            batch.labels,
            self.threat,
            steps=int(self.hparams["attack_steps"]),
            step_share=self.hparams["attack_step_size"],
        )
        self.network.train()
        loss = cross_entropy(self.network(batch.noisy(adversarial)), batch.labels)
        if weight := self.hparams["frobenius"]:
            loss = (
                loss + weight * torch.cat([p.flatten() for p in self.network.parameters()]).norm()
            )
        return loss
