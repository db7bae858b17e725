"""First-order meta-learning for domain generalisation, by Li et al."""

from itertools import cycle

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from shiftproof.core.algorithms.base import Algorithm, Batch

_ADAM_EPSILON = 1e-8


class MLDG(Algorithm):
    def loss(self, batch: Batch) -> Tensor:
        inputs, labels = batch.by_domain(batch.inputs), batch.by_domain(batch.labels)
        weights = dict(self.network.named_parameters())
        terms = []
        for taught, tested in self._pairs():
            risk = cross_entropy(self.network(inputs[taught]), labels[taught])
            slopes = torch.autograd.grad(risk, list(weights.values()), materialize_grads=True)
            # The slopes are constants, so no derivative passes through the inner step.
            stepped = {
                name: weight - self._first_adam_step(weight.detach(), slope)
                for (name, weight), slope in zip(weights.items(), slopes, strict=True)
            }
            logits = functional_call(self.network, stepped, (inputs[tested],))
            meta_risk = cross_entropy(logits, labels[tested])
            # Zero in value, and in gradient the slopes: it saves a second backward pass.
            carrier = sum(
                ((weight - weight.detach()) * slope).sum()
                for weight, slope in zip(weights.values(), slopes, strict=True)
            )
            terms.append(risk.detach() + carrier + self.hparams["mldg_beta"] * meta_risk)
        return torch.stack(terms).sum() / self.domains

    def _pairs(self) -> list[tuple[int, int]]:
        order = torch.randperm(self.domains).tolist()
        # With no meta-train domain left, nothing would be learnt.
        tested = min(int(self.hparams["n_meta_test"]), self.domains - 1)
        return list(zip(order[:-tested], cycle(order[-tested:])))

    def _first_adam_step(self, weight: Tensor, slope: Tensor) -> Tensor:
        decayed = slope + self.hparams["weight_decay"] * weight
        return self.hparams["lr"] * decayed / (decayed.abs() + _ADAM_EPSILON)
