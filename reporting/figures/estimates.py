"""Accuracies with their 95 % intervals, and the intervals of their means and differences."""

from collections.abc import Sequence
from math import hypot
from statistics import fmean
from typing import NamedTuple, Self


class Estimate(NamedTuple):
    """A figure with its interval. Intervals combine by adding their arms in squares (MOVER).

    That holds for independent samples, and unlike a standard error it stays wide at 0 and 100 %.
    """

    value: float
    low: float
    high: float
    n: int

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """Return the unweighted mean, as the studies average their sources."""
        value = fmean(each.value for each in parts)
        below = hypot(*(each.value - each.low for each in parts)) / len(parts)
        above = hypot(*(each.high - each.value for each in parts)) / len(parts)
        return cls(value, value - below, value + above, sum(each.n for each in parts))

    def minus(self, other: Self) -> "Estimate":
        value = self.value - other.value
        below = hypot(self.value - self.low, other.high - other.value)
        above = hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - below, value + above, self.n + other.n)

    @property
    def sign(self) -> int:
        """The sign of the figure, or 0 where its interval includes 0."""
        return (self.low > 0) - (self.high < 0)
