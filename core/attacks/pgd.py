"""Projected gradient descent from one random start."""

import torch
from torch import Tensor

from shiftproof.core.attacks.base import Stage
from shiftproof.core.attacks.batched_pgd import Pool, Schedule
from shiftproof.core.attacks.gradient import Forward, logits_and_gradient
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.model_wrapper import ModelWrapper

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
    """Return PGD's last iterate. Training wants the highest loss, so it never stops early."""
    current = threat.random_start(images)
    for _ in range(steps):
        _, gradient = logits_and_gradient(forward, current, labels)
        current = threat.project(current + threat.step(gradient, step_share), images)
    return current


def pgd(subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """Return the first iterate that fools the model, or else the last."""
    pool = Pool(subject, images, labels, threat)
    everyone = torch.arange(len(images), device=images.device)
    pool.climb(everyone, None, Schedule(STEPS, STEP_SHARE, STEP_SHARE))
    return pool.found


def stages(classes: int) -> list[Stage]:
    return [Stage(f"pgd-{STEPS}", pgd, passes=STEPS, pooled=True)]
