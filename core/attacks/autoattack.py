"""The adapter for `pyautoattack`, which packages Croce and Hein's reference code.

Its standard suite runs here one attack at a time. That is the same computation, and it lets the
cascade verify each attack's examples and see what the black-box one broke alone.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from pyautoattack import AutoAttack, checks
from torch import Tensor

from shiftproof.core.attacks.stage import Stage
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.errors import InputError
from shiftproof.core.subject import Subject

_ITERATIONS = 100
_QUERIES = 5000
MAX_TARGETS = 9
# Under ℓ2, Square starts from tiles of a fifth of the side.
_SMALLEST_SIDE = 5


def stages(classes: int) -> list[Stage]:
    # The preset asks for nine targets, and fails on an index when there are fewer.
    targets = min(MAX_TARGETS, classes - 1)

    def stage(name: str, passes: int, substitute: bool = False) -> Stage:
        run = partial(_run, name, targets)
        return Stage(name, run, passes, black_box=name == "square", substitute=substitute)

    # The targeted DLR loss needs four classes, and the untargeted one three.
    suite = [stage("apgd-ce", _ITERATIONS, substitute=classes == 2)]
    if classes >= 4:
        suite.append(stage("apgd-t", _ITERATIONS * targets))
    elif classes == 3:
        suite.append(stage("apgd-dlr", _ITERATIONS, substitute=True))
    return [*suite, stage("fab-t", 2 * _ITERATIONS * targets), stage("square", _QUERIES)]


def fits(images: Tensor) -> bool:
    return images.ndim == 4 and min(images.shape[2:]) >= _SMALLEST_SIDE


def _run(
    name: str, targets: int, subject: Subject, images: Tensor, labels: Tensor, threat: Threat
) -> Tensor:
    if images.ndim != 4:
        raise InputError(
            f"AutoAttack needs images shaped N×C×H×W, not {tuple(images.shape)}. "
            "Add the missing axes, or leave it out of the attacks."
        )
    suite = AutoAttack(
        subject,
        eps=threat.epsilon,
        norm={"linf": "Linf", "l2": "L2"}[threat.norm],
        seed=torch.initial_seed(),
        device=images.device,
        version="standard",  # "custom" would keep five restarts
    )
    suite.attacks_to_run = [name]
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = targets
    with _contained(subject):
        found: Tensor
        found, _ = suite.run_standard_evaluation(
            images.contiguous(), labels, batch_size=len(images)
        )
    if name != "fab-t":
        return found
    # FAB stops a hair past the boundary, where another batch's rounding can undo the break.
    further = threat.project(images + 1.05 * (found - images), images)
    return torch.where(subject.right(further, labels).view(-1, 1, 1, 1), found, further)


class _Warnings(logging.Filter):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self._subject = subject

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage().partition(" See flags_doc.md")[0]
        # With three classes it warns against the targeted loss even when that is not in use.
        if "not possible to use the targeted DLR loss" not in message:
            self._subject.warn(f"autoattack: {message}")
        return False


@contextmanager
def _contained(subject: Subject) -> Iterator[None]:
    """Keep the library's warnings, and undo what it does to the process."""
    logger, collector = logging.getLogger("auto-attack"), _Warnings(subject)
    level, trace = logger.level, sys.gettrace()
    logger.setLevel(logging.WARNING)
    logger.addFilter(collector)
    # It never resets these counts, so one dynamic model would get every later one flagged.
    checks.funcs.update(dict.fromkeys(checks.funcs, 0))
    try:
        yield
    finally:
        sys.settrace(trace)
        logger.removeFilter(collector)
        logger.setLevel(level)
