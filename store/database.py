"""Transactions that behave alike on Postgres and SQLite."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Table,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from shiftproof.core.errors import ShiftproofError

SQLITE_LOCK_WAIT = 30
_CLOCKS = {
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
}


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self.engine = _sqlite(parsed) if parsed.drivername == "sqlite" else _postgres(parsed)
        self._writer = self.engine.execution_options(writes=True)

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    def write(self) -> AbstractContextManager[Connection]:
        return self._writer.begin()

    @property
    def clock(self) -> ColumnElement[float]:
        """Seconds since 1970. Leases use this one clock, since hosts' own may disagree."""
        return literal_column(_CLOCKS[self.engine.name], Double)

    def insert_if_new(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        if self.engine.name == "sqlite":
            return sqlite.insert(table).on_conflict_do_nothing()
        return postgresql.insert(table).on_conflict_do_nothing()

    @contextmanager
    def write_in_turn(self, lock: int) -> Iterator[Connection]:
        """One such transaction at a time, on every host. On SQLite, all writers take turns."""
        with self.write() as connection:
            if self.engine.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(lock)))
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def explain(error: DBAPIError) -> str:
    cause = str(error.orig).strip().partition("\n")[0]
    return (
        f"The database cannot be used: {cause}. "
        "Check that it is running, and that SHIFTPROOF_DATABASE_URL names it."
    )


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        pass
    else:
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed.set(drivername="sqlite")
    raise ShiftproofError(
        "SHIFTPROOF_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    )


def _postgres(url: URL) -> Engine:
    options = {} if "connect_timeout" in url.query else {"connect_timeout": 5}
    return create_engine(url, pool_pre_ping=True, connect_args=options)


def _sqlite(url: URL) -> Engine:
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(url, connect_args={"timeout": SQLITE_LOCK_WAIT})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # the driver begins too late, and loses updates
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that turns writer fails at once if it is overtaken, whatever the timeout.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
