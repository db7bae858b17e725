"""What a figure shows, as plain values."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# "steps" holds each value from the x before it up to its own.
Style = Literal["points", "line", "joined", "steps", "envelope"]
Span = tuple[float, float]
PERCENT: Span = (0, 100)
MOST_PANELS = 12


@dataclass(frozen=True)
class Trace:
    """A line or set of points. Those of one `series` share a colour and a legend entry."""

    series: str
    style: Style
    x: Sequence[float]
    y: Sequence[float]
    # Drawn dashed, or hollow.
    secondary: bool = False
    x_intervals: Sequence[Span] = ()
    y_intervals: Sequence[Span] = ()
    # The positions along a line that get a marker.
    marked: Sequence[int] = ()
    # Written beside the points, where there is room.
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    traces: Sequence[Trace]
    x_range: Span | None = None
    y_range: Span | None = PERCENT
    # A guide, for where the two axes are equal or where y is 0.
    guide: Literal["diagonal", "zero"] | None = None
    # Names for x = 0, 1, 2, …
    categories: Sequence[str] = ()
    # Names for some values of x, along the top.
    top_ticks: Mapping[float, str] = field(default_factory=dict)


class Picture(NamedTuple):
    # Height × width × red, green and blue, from 0 to 1.
    pixels: NDArray[np.float32]
    caption: str


class Strip(NamedTuple):
    heading: str
    pictures: Sequence[Picture]


@dataclass
class Chart:
    panels: list[Panel] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)
    # What primary and secondary traces stand for.
    sides: tuple[str, str] | None = None
    # Each row is two panels that belong together.
    in_pairs: bool = False
    left_out: list[str] = field(default_factory=list)
    # The codes of warnings that belong to no model, such as a distance's.
    warnings: set[str] = field(default_factory=set)

    def first(self, items: Iterable[Item], most: int, kind: str) -> list[Item]:
        """Keep as many items as stay legible, and note how many are left out."""
        found = list(items)
        if len(found) > most:
            self.left_out.append(f"{len(found) - most:,} of {len(found):,} {kind}")
        return found[:most]

    def first_groups(
        self, items: Iterable[Item], key: Callable[[Item], Key], most: int, kind: str
    ) -> list[Item]:
        groups = self.first(grouped(items, key).values(), most, kind)
        return [item for group in groups for item in group]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
