"""Projected gradient descent from one random start."""

import torch
from torch import Tensor

from shiftproof.core.attacks.gradient import Forward, logits_and_gradient
from shiftproof.core.attacks.stage import Stage
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.subject import Subject, is_right

STEPS = 20
STEP_SHARE = 0.25


def ascend(
    forward: Forward,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    steps: int,
    step_share: float = STEP_SHARE,
) -> Tensor:
    """The last iterate. Training wants the highest loss, so a fooled image is attacked further."""
    current = threat.random_start(images)
    for _ in range(steps):
        _, gradient = logits_and_gradient(forward, current, labels)
        current = threat.project(current + threat.step(gradient, step_share), images)
    return current


def pgd(subject: Subject, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """The first iterate that fools the model, or else the last."""
    current = threat.random_start(images)
    active = torch.arange(len(images), device=images.device)
    for _ in range(STEPS):
        logits, gradient = logits_and_gradient(subject, current[active], labels[active])
        if subject.random:
            standing = subject.right(current[active], labels[active])
        else:
            standing = is_right(logits, labels[active])
        active = active[standing]
        if not len(active):
            break
        moved = current[active] + threat.step(gradient[standing], STEP_SHARE)
        current[active] = threat.project(moved, images[active])
    return current


def stages(classes: int) -> list[Stage]:
    return [Stage(f"pgd-{STEPS}", pgd, passes=STEPS)]
