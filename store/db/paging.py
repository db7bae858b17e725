"""Pages by position, which stay cheap however deep they go."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, Select


class Rows(NamedTuple):
    rows: Sequence[RowMapping]
    # The last row's serial, if there are more after it.
    next: int | None


def fetch_page(connection: Connection, query: Select[*tuple[Any, ...]], limit: int) -> Rows:
    rows = connection.execute(query.limit(limit + 1)).mappings().all()
    return Rows(rows[:limit], rows[limit - 1]["serial"] if len(rows) > limit else None)
