"""Empirical risk minimisation."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Algorithm, Batch


class ERM(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.network(batch.inputs), batch.labels)
