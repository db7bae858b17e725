"""Which warnings mean that a figure may be too high."""

from collections.abc import Iterable

from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.errors import code_of

ONE_CLASS = "one_class"
# It stands for a row's `details.copies`, of a published dataset.
COPIES = "copies"
_OF_ATTACKS = (
    *("probabilities", "zero_gradients", "misleading_gradients", "misleading_outputs"),
    *("missing_gradients", "black_box_wins", "autoattack"),
)
_OF_ANY_FIGURE = ("random_outputs", "single_class")
_BY_ROLE = {
    "target": ("oracle",),
    "source": ("published_protocol", "whole_source", "unknown_groups", "unread_columns"),
}
DOUBTS = (*_OF_ATTACKS, *_OF_ANY_FIGURE, *_BY_ROLE["target"], *_BY_ROLE["source"], COPIES)


def doubts(warnings: Iterable[str], role: str, metric: str) -> list[str]:
    """Those of a row's warnings that put its own figure in doubt."""
    codes = {*_OF_ANY_FIGURE, *_BY_ROLE[role], *(_OF_ATTACKS if metric in ATTACKS.names else ())}
    return [warning for warning in warnings if code_of(warning) in codes]


def has_one_answer(warnings: Iterable[str]) -> bool:
    """Whether these warnings, or their codes, say that a model always gives the same class."""
    return ONE_CLASS in map(code_of, warnings)
