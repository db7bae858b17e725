"""PGD augmentation, as in Alhamoud et al."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.attacking import Attacking


class PGDAugmentation(Attacking):
    def loss(self, batch: Batch) -> Tensor:
        adversarial = cross_entropy(self.network(self.attacked(batch, self.network)), batch.labels)
        clean = cross_entropy(self.network(batch.inputs), batch.labels)
        share = self.hparams["pgd_aug_lambda"]
        return share * clean + (1 - share) * adversarial
