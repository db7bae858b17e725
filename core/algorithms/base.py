"""What an algorithm is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftproof.core.attacks.threat import Threat
from shiftproof.core.certification.noise import Perturb
from shiftproof.core.networks.classifier import Classifier


@dataclass(frozen=True)
class Batch:
    """The same number of examples from each source domain, one domain after another."""

    images: Tensor
    labels: Tensor
    # Applies this step's smoothing noise, if the run has any. An attack works on the image
    # beneath it, which is where the threat and the range of the pixels hold.
    noisy: Perturb


class Algorithm(ABC):
    def __init__(
        self, network: Classifier, hparams: Mapping[str, float], threat: Threat | None
    ) -> None:
        self.network = network
        self.hparams = hparams
        self.threat = threat
        self.optimiser = torch.optim.Adam(
            network.parameters(), lr=hparams["lr"], weight_decay=hparams["weight_decay"]
        )

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    def update(self, batch: Batch) -> Tensor:
        """Take one step, and return its loss. The global generator is seeded for each step."""
        loss = self.loss(batch)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.detach()
