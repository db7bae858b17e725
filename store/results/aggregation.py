"""The one rule for repeated runs, which every table, comparison, figure and report reads through.

For a setting, a held-out domain and a seed, the newest run counts.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, select

from shiftproof.store.db.tables import results

ResultRow = Row[*tuple[Any, ...]]
_ALWAYS = ("serial", "experiment_id", "run_id", "setting_id", "held_out", "seed")


class Aggregate(NamedTuple):
    """The result rows of one setting, held-out domain and seed."""

    # Those of the newest run: one for each environment.
    rows: list[ResultRow]
    # Those of the runs that it repeats.
    superseded: list[ResultRow]

    def of_role(self, role: str) -> list[ResultRow]:
        return [row for row in self.rows if row.role == role]


def aggregate(
    connection: Connection, columns: Iterable[str | ColumnElement[Any]], *where: ColumnElement[bool]
) -> list[Aggregate]:
    """Read these columns of the matching rows, and group them, in the order of their first rows."""
    named = (results.c[each] if isinstance(each, str) else each for each in (*_ALWAYS, *columns))
    found = connection.execute(select(*dict.fromkeys(named)).where(*where))
    groups = defaultdict(list)
    for row in sorted(found, key=attrgetter("serial")):
        groups[row.setting_id, row.held_out, row.seed].append(row)
    return [
        Aggregate(
            [row for row in rows if row.run_id == rows[-1].run_id],
            [row for row in rows if row.run_id != rows[-1].run_id],
        )
        for rows in groups.values()
    ]
