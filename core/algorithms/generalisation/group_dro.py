"""Group distributionally robust optimisation, by Sagawa et al."""

import torch
from torch import Tensor

from shiftproof.core.algorithms.base import Algorithm, Batch


class GroupDRO(Algorithm):
    def prepare(self) -> None:
        # As logarithms, so that a large risk cannot overflow them.
        self.log_weights = torch.zeros(self.domains, device=self.device)

    def loss(self, batch: Batch) -> Tensor:
        risks = batch.risks(self.network(batch.inputs))
        raised = self.log_weights + self.hparams["groupdro_eta"] * risks.detach()
        self.log_weights = raised.log_softmax(dim=0)
        return self.log_weights.exp() @ risks
