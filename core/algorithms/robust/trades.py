"""TRADES, by Zhang et al."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.algorithms.parts.attacking import Attacking
from shiftproof.core.speed.conv_fusion import frozen_weights

# At the image itself the divergence has no gradient.
_START = 0.001


class TRADES(Attacking):
    def loss(self, batch: Batch) -> Tensor:
        with frozen_weights(self.network):
            adversarial = self._most_divergent(batch)
        clean = self.network(batch.inputs)
        divergence = _divergence(clean, self.network(batch.noisy(adversarial)))
        return cross_entropy(clean, batch.labels) + self.hparams["trades_beta"] * divergence

    def _most_divergent(self, batch: Batch) -> Tensor:
        threat = self.threat_at(batch)
        with torch.no_grad():
            clean = self.network(batch.inputs)
        current = batch.images + _START * torch.randn_like(batch.images)
        for _ in range(int(self.hparams["attack_steps"])):
            moved = self.network(batch.noisy(current.requires_grad_()))
            (gradient,) = torch.autograd.grad(_divergence(clean, moved), current)
            step = threat.step(gradient, self.hparams["attack_step_size"])
            current = threat.project(current.detach() + step, batch.images)
        return current


def _divergence(clean: Tensor, moved: Tensor) -> Tensor:
    """Return KL(clean ‖ moved), from logarithms so that a probability of 0 gives no NaN."""
    return kl_div(
        moved.log_softmax(dim=1), clean.log_softmax(dim=1), reduction="batchmean", log_target=True
    )
