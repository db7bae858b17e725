"""Write a table's rows to a file, and load them, alike on Postgres and SQLite.

pg_dump would have to be on the host and as new as the server, and SQLite could not read its work.
"""

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql
from sqlalchemy import (
    JSON,
    Column,
    Connection,
    DateTime,
    Table,
    TableClause,
    Text,
    cast,
    column,
    func,
    insert,
    select,
    table,
)
from sqlalchemy.exc import DBAPIError

from shiftproof.core.hashing import digest_file
from shiftproof.store.artifacts import atomic_files
from shiftproof.store.backup.manifest import SavedTable
from shiftproof.store.db import migration
from shiftproof.store.db.tables import Moment

Row = dict[str, Any]

# They describe one running service, and would be untrue of another.
LEFT_OUT = ("identity", "sessions", "workers")
_BATCH = 1000


def saved_tables(revision: str) -> dict[str, Table]:
    return {each.name: each for each in migration.tables_at(revision) if each.name not in LEFT_OUT}


def read_rows(connection: Connection, source: Table) -> Iterator[Row]:
    """Yield a table's rows. JSON comes as text, to keep its key order and its own null."""
    plain = _plain(source)
    columns = [
        cast(each, Text).label(each.name) if isinstance(source.c[each.name].type, JSON) else each
        for each in plain.c
    ]
    query = select(*columns).order_by(*(plain.c[each.name] for each in source.primary_key))
    with connection.execute(query.execution_options(yield_per=_BATCH)) as found:
        yield from map(dict, found.mappings())


def save(rows: Iterable[Row], source: Table, path: Path) -> SavedTable:
    count, encoder = 0, json.JSONEncoder(separators=(",", ":"), default=datetime.isoformat)
    with atomic_files.written(path) as file, gzip.open(file, "wt", 1, "ascii") as lines:
        for row in rows:
            lines.write(f"{encoder.encode(list(row.values()))}\n")
            count += 1
    return SavedTable(columns=source.c.keys(), rows=count, digest=digest_file(path))


def load(connection: Connection, target: Table, columns: Sequence[str], path: Path) -> None:
    with gzip.open(path, "rt", encoding="ascii") as lines:
        into = _copy_to_postgres if connection.dialect.name == "postgresql" else _insert
        into(connection, target, columns, map(json.loads, lines))


def _copy_to_postgres(
    connection: Connection, target: Table, columns: Sequence[str], rows: Iterator[list[Any]]
) -> None:
    statement = sql.SQL("COPY {} ({}) FROM STDIN").format(
        sql.Identifier(target.name), sql.SQL(", ").join(map(sql.Identifier, columns))
    )
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise DBAPIError(None, None, error) from None
    if "serial" in target.c:
        sequence = func.pg_get_serial_sequence(target.name, "serial")
        connection.execute(select(func.setval(sequence, func.max(target.c.serial))))


def _insert(
    connection: Connection, target: Table, columns: Sequence[str], rows: Iterator[list[Any]]
) -> None:
    times = [each.name for each in target.c if isinstance(each.type, DateTime)]
    while batch := [dict(zip(columns, row, strict=True)) for row in islice(rows, _BATCH)]:
        for row in batch:
            row.update({name: datetime.fromisoformat(row[name]) for name in times if row[name]})
        connection.execute(insert(_plain(target)), batch)


def _plain(source: Table) -> TableClause:
    return table(source.name, *(column(each.name, _type_of(each)) for each in source.c))


def _type_of(reflected: Column[Any]) -> Any:
    if isinstance(reflected.type, JSON):
        return Text
    return Moment if isinstance(reflected.type, DateTime) else reflected.type
