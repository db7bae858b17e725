"""Invariant risk minimisation (IRMv1), by Arjovsky et al."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.annealed import Annealed


class IRM(Annealed):
    def loss(self, batch: Batch) -> Tensor:
        logits = self.network(batch.inputs)
        # Each example's d/dw of the cross-entropy of w × logits, at w = 1.
        expected = (logits.softmax(dim=1) * logits).sum(dim=1)
        slopes = batch.by_domain(expected - logits.gather(1, batch.labels[:, None])[:, 0])
        # The product of two independent halves estimates the square without bias.
        penalty: Tensor = (slopes[:, 0::2].mean(dim=1) * slopes[:, 1::2].mean(dim=1)).mean()
        return cross_entropy(logits, batch.labels) + self.penalty_weight(batch, "irm") * penalty
