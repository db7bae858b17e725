"""Result rows as CSV lines that Postgres itself writes, many times faster than Python can."""

from collections.abc import Iterator
from typing import Any

import psycopg
from sqlalchemy import JSON, ColumnElement, Double, String, Text, case, cast, func
from sqlalchemy.exc import OperationalError

from shiftproof.core.text.spreadsheets import COMPUTED
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import results
from shiftproof.store.results.queries import EXPORT_PAGE, Filters, Result, matching


def csv_pages(database: Database, filters: Filters, after: int | None) -> Iterator[bytes]:
    """Yield the lines of every matching row, with no transaction held open between pages."""
    while True:
        lines = _lines(database, filters, after)
        yield b"".join([line[: line.rindex(b",")] + b"\r\n" for line in lines])
        if len(lines) < EXPORT_PAGE:
            return
        after = int(lines[-1].rpartition(b",")[2])


def _lines(database: Database, filters: Filters, after: int | None) -> list[bytes]:
    """Return a page's lines, each with its serial as a last field."""
    query = matching(filters, after).limit(EXPORT_PAGE)
    cells = [_cell(query.selected_columns[name]) for name in Result.model_fields]
    compiled = query.with_only_columns(*cells, results.c.serial).compile(
        database.engine, compile_kwargs={"render_postcompile": True}
    )
    statement = f"COPY ({compiled}) TO STDOUT (FORMAT csv, ENCODING 'UTF8')"
    with database.read_by_index() as connection:
        cursor: Any = connection.connection.cursor()
        try:
            with cursor.copy(statement, compiled.params) as copy:
                return list(map(bytes, copy))
        except psycopg.OperationalError as error:  # SQLAlchemy does not see this cursor
            connection.invalidate()
            raise OperationalError(None, None, error) from error


def _cell(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return SQL for a value as Python's export writes it."""
    text = cast(column, Text)
    if isinstance(column.type, JSON):
        return text
    if isinstance(column.type, Double):  # or a reader would take a column of 1s for integers
        whole = (column == func.trunc(column)) & (func.abs(column) < 1e15)
        return case((whole, text + ".0"), else_=text)
    if isinstance(column.type, String):
        first = func.ascii(column)
        # The pattern is slow, and no text that starts with a digit or a small letter matches it.
        return case(
            (first.between(ord("a"), ord("z")) | first.between(ord("0"), ord("9")), column),
            (column.regexp_match(f"^(?:{COMPUTED.pattern})"), "'" + column),
            else_=func.nullif(column, ""),
        )
    return column
