"""Result rows as files, written a page at a time so that memory stays level."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from sqlalchemy import Double, Integer, RowMapping

from shiftproof.store.db.tables import results
from shiftproof.store.results.queries import Result

Pages = Iterable[Sequence[RowMapping]]

_COLUMNS = list(Result.model_fields)
_JSON = json.JSONEncoder(ensure_ascii=False)
# Some spreadsheets skip leading blanks, and some take the full-width signs too.
_COMPUTED = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def _flat(row: RowMapping) -> dict[str, Any]:
    nested = {name: _JSON.encode(row[name]) for name in ("warnings", "details")}
    return {name: row[name] for name in _COLUMNS} | nested


def _inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would compute, or that has one."""
    return f"'{value}" if isinstance(value, str) and _COMPUTED.match(value) else value


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _csv(pages: Pages) -> Iterator[bytes]:
    yield csv_text([_COLUMNS]).encode()
    for rows in pages:
        yield csv_text(_flat(row).values() for row in rows).encode()


def _parquet(pages: Pages) -> Iterator[bytes]:
    import pyarrow  # slow to import, and seldom needed
    import pyarrow.parquet

    def arrow_type(name: str) -> Any:
        kind = results.c[name].type
        if isinstance(kind, Integer):
            return pyarrow.int64()
        return pyarrow.float64() if isinstance(kind, Double) else pyarrow.string()

    schema = pyarrow.schema([(name, arrow_type(name)) for name in _COLUMNS])
    with TemporaryFile() as file:
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for rows in pages:
                writer.write_table(pyarrow.Table.from_pylist(list(map(_flat, rows)), schema))
        file.seek(0)
        while part := file.read(2**20):
            yield part


class Export(NamedTuple):
    media_type: str
    write: Callable[[Pages], Iterator[bytes]]


EXPORTS = {
    "csv": Export("text/csv", _csv),
    "parquet": Export("application/vnd.apache.parquet", _parquet),
}
