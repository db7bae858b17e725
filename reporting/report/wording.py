"""An answer, and how its numbers are written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shiftproof.core.text.numbers import percent
from shiftproof.reporting.figures.estimates import Estimate
from shiftproof.reporting.tables import Sheet

MOST_LINES, MOST_SENTENCES = 5000, 8
NO_DATA = "This experiment cannot say."


@dataclass(frozen=True)
class Answer:
    verdict: str
    sentences: list[str]
    sheets: list[Sheet] = field(default_factory=list)


def with_interval(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({percent(estimate.low, 0)}–{percent(estimate.high, 0)})"


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def difference(estimate: Estimate) -> str:
    value, low, high = (percent(each, sign="+").replace("-", "−") for each in estimate[:3])
    return f"{value} ({low} to {high})"


def in_points(estimate: Estimate) -> str:
    return difference(estimate).replace(" (", " points (95 % interval ")


def extent(shares: Iterable[float]) -> str:
    """Format a range, and not a mean, which a missing run could flatter."""
    ordered = sorted(shares)
    low, high = percent(ordered[0]), percent(ordered[-1])
    return f"{low} %" if low == high else f"{low} to {high} %"


def few(sentences: list[str]) -> list[str]:
    more = len(sentences) - MOST_SENTENCES
    return sentences[:MOST_SENTENCES] + [f"The verdict also counts {more:,} more."] * (more > 0)


def listing(title: str, header: list[str], lines: Sequence[list[str]], *notes: str) -> Sheet:
    cut = [f"These are the first {MOST_LINES:,} of {len(lines):,}."] * (len(lines) > MOST_LINES)
    return Sheet(title, header, [list(lines[:MOST_LINES])], [*cut, *notes])
