"""The fast gradient sign method: one step of the full radius."""

from torch import Tensor

from shiftproof.core.attacks.base import Stage
from shiftproof.core.attacks.gradient import logits_and_gradient
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.model_wrapper import ModelWrapper


def fgsm(subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    _, gradient = logits_and_gradient(subject, images, labels)
    return threat.project(images + threat.step(gradient, 1.0), images)


def stages(classes: int) -> list[Stage]:
    return [Stage("fgsm", fgsm, passes=1)]
