"""Deep CORAL, by Sun and Saenko, in DomainBed's form."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from shiftproof.core.algorithms.base import Algorithm, Batch


class CORAL(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        moments = map(_moments, batch.by_domain(features))
        distances = [
            mse_loss(mean, other_mean) + mse_loss(covariance, other_covariance)
            for (mean, covariance), (other_mean, other_covariance) in combinations(moments, 2)
        ]
        risk = cross_entropy(self.network.head(features), batch.labels)
        return risk + self.hparams["mmd_gamma"] * torch.stack(distances).mean()


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and covariance. `torch.cov` would wait for the device."""
    centred = features - (mean := features.mean(dim=0))
    return mean, centred.T @ centred / (len(features) - 1)
