"""Adversarial training on the pooled source domains."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.attacking import Attacking


class AdversarialTraining(Attacking):
    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(self.attacked(batch, self.network))
        return cross_entropy(logits, batch.labels) + self.frobenius_term()
