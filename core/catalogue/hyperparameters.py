"""Hyperparameters: their ranges, their defaults, and the distributions that a search draws from."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from shiftproof.core.text import numbers


@dataclass(frozen=True)
class Uniform:
    kind: ClassVar[str] = "uniform"
    low: float
    high: float

    def quantile(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


class LogUniform(Uniform):
    kind = "log_uniform"

    @classmethod
    def powers(cls, base: float, low: float, high: float) -> Self:
        return cls(base**low, base**high)

    def quantile(self, share: float) -> float:
        return self.low * math.pow(self.high / self.low, share)


@dataclass(frozen=True)
class Choice:
    kind: ClassVar[str] = "choice"
    values: tuple[float, ...]

    def quantile(self, share: float) -> float:
        return self.values[int(share * len(self.values))]


Distribution = Uniform | Choice


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    description: str
    low: float
    high: float
    default: float
    # None where every draw takes the default.
    search: Distribution | None = None
    # The default and the search on the digit datasets, where they are not the photographs'.
    on_digits: tuple[float, Distribution | None] | None = None
    whole: bool = False

    def on(self, digits: bool) -> Self:
        special = self.on_digits if digits else None
        default, search = special or (self.default, self.search)
        return replace(self, default=self.check(default), search=search, on_digits=None)

    def check(self, value: object) -> float:
        if self.whole:
            return numbers.whole_between(value, int(self.low), int(self.high))
        return numbers.real_between(value, self.low, self.high)

    def drawn(self, share: float) -> float:
        """Return the value for a uniform number from [0, 1)."""
        if self.search is None:
            return self.default
        value = self.search.quantile(share)
        # Six digits can be typed again, and do not depend on a host's maths library.
        return self.check(math.floor(value) if self.whole else f"{value:.6g}")

    def __str__(self) -> str:
        return f"{self.name} ({self.low:g} to {self.high:g}{', whole' * self.whole})"
