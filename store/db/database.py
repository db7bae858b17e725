"""Transactions that behave alike on Postgres and SQLite."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python
from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Table,
    cast,
    create_engine,
    event,
    func,
    insert,
    literal,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from shiftproof.core.errors import ShiftproofError, cure
from shiftproof.store.redaction import redact

SQLITE_LOCK_WAIT = 30
DAMAGE_CURE = "Move it away, with its -wal and -shm files, and `shiftproof restore` a backup."
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# Postgres ends a writer that is silent for this long, so that a frozen host frees its locks.
_IDLE_WRITER_SECONDS = 20
_RESERVE_BYTES = 2**20
_FAVOUR_INDEXES = (
    "SET LOCAL random_page_cost = 0.01; SET LOCAL seq_page_cost = 0.01; SET LOCAL jit = off; "
    "SET LOCAL max_parallel_workers_per_gather = 0"
)
_SNAPSHOT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0; "
    "SET LOCAL idle_in_transaction_session_timeout = 0"
)
_POSTGRES_DEFAULTS = {
    "connect_timeout": 5,
    # A server that vanishes without a word is noticed in about a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_CLOCKS = {
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
}


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self.engine = _sqlite(parsed) if parsed.drivername == "sqlite" else _postgres(parsed)
        self._writer = self.engine.execution_options(writes=True)
        self.file = Path(str(parsed.database)) if parsed.drivername == "sqlite" else None

    @property
    def is_absent(self) -> bool:
        """Whether it is a SQLite file that the first connection would create."""
        return self.file is not None and not self.file.exists()

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    @contextmanager
    def read_by_index(self) -> Iterator[Connection]:
        """Open a reader that favours indexes, for the first few rows that match a filter.

        Postgres expects matches to be spread evenly, and so walks the table in order. But like
        rows arrive together, and it may walk most of the table before the first.
        """
        with self.read() as connection:
            if not self.file:
                connection.exec_driver_sql(_FAVOUR_INDEXES)
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Open a reader that sees one state however long it takes."""
        with self.read() as connection:
            if not self.file:
                connection.exec_driver_sql(_SNAPSHOT)
            yield connection

    def write(self) -> AbstractContextManager[Connection]:
        return self._writer.begin()

    @property
    def clock(self) -> ColumnElement[float]:
        """The database's time in seconds since 1970. Leases use it, as hosts may disagree."""
        return literal_column(_CLOCKS[self.engine.name], Double)

    def insert_if_new(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        return self._insert(table).on_conflict_do_nothing()

    def upsert(self, table: Table, row: Mapping[str, Any]) -> postgresql.Insert | sqlite.Insert:
        adding = self._insert(table).values(row)
        return adding.on_conflict_do_update(index_elements=table.primary_key, set_=dict(row))

    def insert_many(
        self,
        connection: Connection,
        table: Table,
        rows: Sequence[Mapping[str, Any]],
        shared: Mapping[str, Any] | None = None,
    ) -> None:
        """Insert rows; on Postgres as one JSON value, which is several times quicker.

        It also keeps psycopg out of pipeline mode, where a frozen client's locks never time out.
        """
        if self.file:
            connection.execute(insert(table).values(shared or {}), to_jsonable_python(rows))
            return
        names, document = list(rows[0]), cast(literal(to_json(rows).decode()), JSON)
        records = func.json_populate_recordset(literal_column(f"NULL::{table.name}"), document)
        constants = {name: literal(value) for name, value in (shared or {}).items()}
        values = select(records.table_valued(*names), *constants.values())
        connection.execute(insert(table).from_select([*names, *constants], values))

    @contextmanager
    def write_in_turn(self, lock: int) -> Iterator[Connection]:
        """Open a transaction that holds `lock` across hosts. On SQLite, all writers take turns."""
        with self.write() as connection:
            if self.engine.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(lock)))
            yield connection

    def hold_reserve(self) -> None:
        """Set room aside beside a SQLite file, in which to record that the disk is full."""
        with suppress(OSError):
            if self._reserve:
                with self._reserve.open("ab") as file:
                    file.write(bytes(max(0, _RESERVE_BYTES - file.tell())))

    def release_reserve(self) -> None:
        if self._reserve:
            self._reserve.unlink(missing_ok=True)

    def close(self) -> None:
        self.engine.dispose()

    @property
    def _reserve(self) -> Path | None:
        return self.file and self.file.with_name(f"{self.file.name}-reserve")

    def _insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        return sqlite.insert(table) if self.file else postgresql.insert(table)


def is_full(error: BaseException) -> bool:
    cause = getattr(error, "orig", None)
    on_postgres = getattr(cause, "sqlstate", None) == "53100"
    return on_postgres or getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def explain(error: DBAPIError) -> str:
    if is_full(error):
        return "The database's disk is full. Free some space on it."
    if getattr(error.orig, "sqlite_errorcode", None) in _DAMAGED:
        return f"The SQLite file is damaged: {error.orig}. {DAMAGE_CURE}"
    cause = redact(str(error.orig)).strip().partition("\n")[0]
    return f"The database cannot be used: {cause}. " + cure(
        "Check that it is running, and that SHIFTPROOF_DATABASE_URL names it.",
        compose="See `docker compose logs postgres`. POSTGRES_PASSWORD must keep its first value.",
    )


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        pass
    else:
        if "@" in (parsed.host or ""):  # the rest of a password, which errors would show as a host
            raise ShiftproofError("In SHIFTPROOF_DATABASE_URL, write a password's @ as %40.")
        if parsed.get_backend_name() in ("postgresql", "postgres"):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed.set(drivername="sqlite")
    raise ShiftproofError(
        "SHIFTPROOF_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    )


def _postgres(url: URL) -> Engine:
    options = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in url.query}
    # A prepared statement comes to ignore its values, and the best plan for a filter needs them.
    engine = create_engine(
        url,
        pool_pre_ping=True,
        max_overflow=-1,  # the threads are few, and none should wait on another's stall
        hide_parameters=True,
        json_deserializer=from_json,
        connect_args=options | {"prepare_threshold": None},
    )

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql(
                f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_WRITER_SECONDS}s'"
            )

    @event.listens_for(engine, "handle_error")
    def as_outage(context: ExceptionContext) -> OperationalError | None:
        """Map psycopg's several errors for a lost connection to the one that callers wait out."""
        error = context.original_exception
        if context.is_disconnect and not context.is_pre_ping and isinstance(error, Exception):
            return OperationalError(None, None, error, connection_invalidated=True)
        return None

    return engine


def _sqlite(url: URL) -> Engine:
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        url, max_overflow=-1, hide_parameters=True, connect_args={"timeout": SQLITE_LOCK_WAIT}
    )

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
