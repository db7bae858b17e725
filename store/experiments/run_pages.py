"""An experiment's runs, a page at a time: no answer may grow with the size of a grid."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from shiftproof.store.db.tables import Status, runs
from shiftproof.store.experiments.progress import shown_as

Row = Mapping[Any, Any]

# Runs and draws together. A run is never parted from its draws.
PAGE_SIZE = 1000


class RunPage(NamedTuple):
    # Cells of the grid, and by their ids the children of those that are sweeps.
    cells: Sequence[Row] = ()
    children: Mapping[str, Sequence[Row]] = {}
    # The last cell's serial, if there are more after it.
    next: int | None = None

    @property
    def size(self) -> int:
        return len(self.cells) + sum(map(len, self.children.values()))


def fitting(draws: Iterable[int]) -> int:
    """Return how many of the runs with these numbers of draws fit on a page: one at least."""
    sizes = accumulate(1 + count for count in draws)
    return max(1, sum(1 for _ in takewhile(lambda size: size <= PAGE_SIZE, sizes)))


def read_page(
    connection: Connection,
    experiment_id: str,
    limit: int = PAGE_SIZE,
    after: int | None = None,
    status: Status | None = None,
) -> RunPage:
    """Return the runs after a position, in the grid's order."""
    child = runs.alias("child")
    draws = select(func.count()).where(child.c.parent_id == runs.c.id).scalar_subquery()
    query = select(runs, draws.label("draws")).order_by(runs.c.serial).limit(limit + 1)
    query = query.where(runs.c.experiment_id == experiment_id, runs.c.parent_id.is_(None))
    query = query.where(runs.c.serial > (after or 0), *([shown_as(status)] if status else []))
    found = connection.execute(query).mappings().all()
    cells = found[: fitting(row["draws"] for row in found[:limit])]
    children = defaultdict(list)
    if sweeps := [row["id"] for row in cells if row["draws"]]:
        own = select(runs).where(runs.c.parent_id.in_(sweeps)).order_by(runs.c.serial)
        for row in connection.execute(own).mappings():
            children[row["parent_id"]].append(row)
    return RunPage(cells, children, cells[-1]["serial"] if len(cells) < len(found) else None)
