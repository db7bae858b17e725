"""The attacks, and the threat that they work under."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from shiftproof.core.catalogue.registry import Registry
from shiftproof.core.errors import InputError
from shiftproof.core.text.numbers import real, real_between

Norm = Literal["linf", "l2"]
NORMS: tuple[Norm, ...] = get_args(Norm)
DEFAULT_ATTACKS = ("fgsm", "pgd", "autoattack")
MAX_L2_EPSILON = 1000
# A forward and backward pass, in forward passes. Only estimates of time use it.
GRADIENT_COST = 3
# Of the PGD under which a checkpoint is scored, where selection is by robust accuracy.
VALIDATION_ATTACK_STEPS = 10


@dataclass(frozen=True)
class AttackEntry:
    name: str
    # The figure whose survivors it attacks: it can only lower that one.
    follows: str
    # A function from the number of classes to the attack's stages.
    implementation: str
    # Roughly, the forward passes that it spends on an image that survives.
    cost: int = 100


ATTACKS = Registry(
    "attack",
    AttackEntry("fgsm", "clean", "shiftproof.core.attacks.fgsm:stages", 3),
    AttackEntry("pgd", "fgsm", "shiftproof.core.attacks.pgd:stages", 60),
    AttackEntry("fast", "pgd", "shiftproof.core.attacks.fast:stages", 300),
    AttackEntry("autoattack", "pgd", "shiftproof.core.attacks.autoattack:stages", 13_400),
)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Return the canonical names, each once, weakest first."""
    wanted = {ATTACKS[name].name for name in names}
    return tuple(name for name in ATTACKS.names if name in wanted)


def with_included(names: Iterable[str]) -> list[AttackEntry]:
    """Return these attacks and those that they include, in the order in which they run."""
    needed = set(names)
    for entry in reversed(list(ATTACKS)):
        if entry.name in needed:
            needed.add(entry.follows)
    return [entry for entry in ATTACKS if entry.name in needed]


def check_epsilon(value: object, norm: str) -> float:
    epsilon = real(value)
    if norm == "linf" and epsilon > 1:
        raise InputError(
            f"{epsilon:g} is above 1, and pixels run from 0 to 1. For steps of an 8-bit image "
            f"write a fraction such as '4/255': here, '{epsilon:g}/255'."
        )
    return real_between(epsilon, 0, 1 if norm == "linf" else MAX_L2_EPSILON)
