"""The training attack of the adversarial algorithms."""

import torch
from torch import Tensor

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.attacks.gradient import Forward
from shiftproof.core.attacks.pgd import ascend
from shiftproof.core.speed.layers import held_still


class Attacking(Algorithm):
    def attacked(self, batch: Batch, forward: Forward) -> Tensor:
        """PGD examples against `forward`, under this step's noise. They are constants."""
        steps, share = int(self.hparams["attack_steps"]), self.hparams["attack_step_size"]
        return self.ascended(batch, forward, steps, share)

    def ascended(self, batch: Batch, forward: Forward, steps: int, step_share: float) -> Tensor:
        assert self.threat is not None
        with held_still(self.network):
            adversarial = ascend(
                lambda images: forward(batch.noisy(images)),
                *(batch.images, batch.labels, self.threat, steps, step_share),
            )
        return batch.noisy(adversarial)

    def frobenius_term(self) -> Tensor | float:
        if not (weight := self.hparams["frobenius"]):
            return 0.0
        norm: Tensor = torch.cat([each.flatten() for each in self.network.parameters()]).norm()
        return weight * norm
