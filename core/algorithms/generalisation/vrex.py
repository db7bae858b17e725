"""Variance risk extrapolation, by Krueger et al."""

from torch import Tensor

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.annealed import Annealed


class VREx(Annealed):
    def loss(self, batch: Batch) -> Tensor:
        risks = batch.risks(self.network(batch.inputs))
        return risks.mean() + self.penalty_weight(batch, "vrex") * risks.var(correction=0)
