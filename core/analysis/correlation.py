"""Correlations over a handful of domains. Needs only the standard library."""

from collections.abc import Sequence
from statistics import correlation

# Any two points lie on a line.
MIN_POINTS = 3
# Means of the same shares can differ in their last digits, which is no order.
_DIGITS = 12


def pearson(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Return Pearson's correlation, or None for too few points or a constant side."""
    if len(first) < MIN_POINTS or any(len(set(_rounded(side))) < 2 for side in (first, second)):
        return None
    return max(-1.0, min(correlation(first, second), 1.0))


def spearman(first: Sequence[float], second: Sequence[float]) -> float | None:
    return pearson(_ranks(_rounded(first)), _ranks(_rounded(second)))


def _rounded(values: Sequence[float]) -> list[float]:
    return [round(value, _DIGITS) for value in values]


def _ranks(values: list[float]) -> list[float]:
    """Rank the values. Ties share the mean of their ranks."""
    ordered = sorted(values)
    return [ordered.index(value) + (ordered.count(value) - 1) / 2 for value in values]
