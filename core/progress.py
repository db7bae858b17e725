"""How long computations say how far they are."""

from collections.abc import Callable, Sequence
from itertools import accumulate

# Called with the share of the work that is done, from 0 to 1.
Progress = Callable[[float], None]


def no_progress(share: float) -> None:
    """Ignore progress, for a caller who is not watching."""


def divide(progress: Progress, costs: Sequence[float]) -> list[Progress]:
    """Split a `Progress` into one for each part of a job, in proportion to their costs."""
    total = sum(costs) or 1.0

    def part(start: float, cost: float) -> Progress:
        return lambda share: progress((start + cost * min(share, 1.0)) / total)

    starts = accumulate(costs, initial=0.0)
    return [part(start, cost) for start, cost in zip(starts, costs, strict=False)]
