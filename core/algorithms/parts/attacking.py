"""The training attack of the adversarial algorithms."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.attacks.gradient import Forward
from shiftproof.core.attacks.pgd import ascend


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    network.eval()
    try:
        yield
    finally:
        network.train()


class Attacking(Algorithm):
    def attacked(self, batch: Batch, forward: Forward) -> Tensor:
        """PGD examples against `forward`, under this step's noise. They are constants."""
        assert self.threat is not None
        with evaluating(self.network):
            adversarial = ascend(
                lambda images: forward(batch.noisy(images)),
                batch.images,
                batch.labels,
                self.threat,
                steps=int(self.hparams["attack_steps"]),
                step_share=self.hparams["attack_step_size"],
            )
        return batch.noisy(adversarial)

    def frobenius_term(self) -> Tensor | float:
        if not (weight := self.hparams["frobenius"]):
            return 0.0
        norm: Tensor = torch.cat([each.flatten() for each in self.network.parameters()]).norm()
        return weight * norm
