"""How much one answer may read."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Column, Connection, Row, Select

from shiftproof.core.errors import InputError

MAX_ROWS = 200_000
MAX_SETTINGS = 20_000
_KEYS_PER_QUERY = 5000


def require_few(count: int, limit: int, things: str = "rows") -> None:
    if count > limit:
        raise InputError(
            f"the filters match more than {limit:,} {things}. Narrow them, by experiment_id, "
            "dataset or metric for example."
        )


def where_in(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: Column[Any],
    keys: Collection[Any],
) -> Iterator[Row[*tuple[Any, ...]]]:
    listed = list(keys)
    for start in range(0, len(listed), _KEYS_PER_QUERY):
        part = listed[start : start + _KEYS_PER_QUERY]
        yield from connection.execute(query.where(column.in_(part)))
