"""What an algorithm is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftproof.core.attacks.threat import Threat
from shiftproof.core.certification.noise import Perturb
from shiftproof.core.networks.classifier import Classifier


@dataclass(frozen=True)
class Batch:
    """The same number of examples from each source domain, one domain after another."""

    images: Tensor
    labels: Tensor
    # Applies this step's smoothing noise, if the run has any, to a tensor shaped like `images`.
    # An attack works on the image beneath it, where the threat and the pixels' range hold.
    noisy: Perturb
    domains: int
    # Counted from 0.
    step: int

    @property
    def inputs(self) -> Tensor:
        """The images under this step's noise."""
        return self.noisy(self.images)

    def by_domain(self, rows: Tensor) -> Tensor:
        """From one row for each example to domains × examples × the rest."""
        return rows.reshape(self.domains, -1, *rows.shape[1:])

    def risks(self, logits: Tensor) -> Tensor:
        """Each domain's mean cross-entropy."""
        return self.by_domain(cross_entropy(logits, self.labels, reduction="none")).mean(dim=1)


class Algorithm(ABC):
    def __init__(
        self,
        network: Classifier,
        hparams: Mapping[str, float],
        threat: Threat | None,
        domains: int,
    ) -> None:
        self.network = network
        self.hparams = hparams
        self.threat = threat
        self.domains = domains
        self.device = next(network.parameters()).device
        self.optimiser = self.new_optimiser()
        # How often the network's weights have moved. Some algorithms spend steps on other things.
        self.updates = 0
        self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Make any state that lasts from step to step. The global generator is seeded for it."""

    def new_optimiser(self) -> torch.optim.Optimizer:
        lr, decay = self.hparams["lr"], self.hparams["weight_decay"]
        return torch.optim.Adam(self.network.parameters(), lr=lr, weight_decay=decay)

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What this step minimises. It is called once a step, with the global generator seeded."""

    def update(self, batch: Batch) -> Tensor:
        """Take one step, and return its loss."""
        loss = self.loss(batch)
        descend(self.optimiser, loss)
        self.updates += 1
        return loss.detach()


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
