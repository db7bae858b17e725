"""The record of each try at a run: who made it, on what, how it ended, and its log."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, RowMapping, Select, select, update

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import attempts, now


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CRASHED = "crashed"
    HANDED_BACK = "handed_back"
    CANCELLED = "cancelled"


def close(
    connection: Connection,
    run_ids: Sequence[str] | Select[Any],
    ending: Ending,
    cause: str | None = None,
) -> None:
    going = attempts.c.run_id.in_(run_ids) & attempts.c.outcome.is_(None)
    values = {"outcome": ending, "cause": cause, "finished_at": now()}
    connection.execute(update(attempts).where(going).values(values))


def describe(database: Database, run_id: str, number: int, **values: Any) -> None:
    """Update an attempt's row. It needs no lease, since its last lines follow its end."""
    own = (attempts.c.run_id == run_id) & (attempts.c.number == number)
    with database.write() as connection:
        connection.execute(update(attempts).where(own).values(values))


def of_run(connection: Connection, run_id: str) -> Sequence[RowMapping]:
    query = select(attempts).where(attempts.c.run_id == run_id).order_by(attempts.c.number)
    return connection.execute(query).mappings().all()
