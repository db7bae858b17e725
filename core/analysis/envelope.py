"""Certified-accuracy curves and their envelope. Needs only the standard library."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple


class Certificates(NamedTuple):
    """The radius of each certified example, ascending, and how many were tried."""

    radii: Sequence[float]
    n: int

    def accuracy(self, radius: float) -> float:
        return (len(self.radii) - bisect_left(self.radii, radius)) / self.n

    @property
    def average_radius(self) -> float:
        return sum(self.radii) / self.n


def curve(environments: Sequence[Certificates], radii: Sequence[float]) -> list[float]:
    """Return the unweighted mean over the environments, at each radius."""
    return [fmean(each.accuracy(radius) for each in environments) for radius in radii]


def envelope(
    curves: Mapping[float, Sequence[float]], useless: Collection[float] = ()
) -> tuple[list[float], list[float]]:
    """Return, at each radius, the best accuracy of any σ and the smallest σ that has it.

    A `useless` σ gives one answer to every image, and counts only if there is no other.
    """
    sigmas = sorted(curves.keys() - set(useless) or curves)
    columns = list(zip(*(curves[sigma] for sigma in sigmas), strict=True))
    return list(map(max, columns)), [sigmas[column.index(max(column))] for column in columns]
