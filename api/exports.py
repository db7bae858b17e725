"""Result rows as files, written a page at a time so that memory stays level."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from sqlalchemy import Double, Integer, RowMapping

from shiftproof.store.results import Result
from shiftproof.store.tables import results

Pages = Iterable[Sequence[RowMapping]]

_COLUMNS = list(Result.model_fields)


def _flat(row: RowMapping) -> dict[str, Any]:
    nested = {name: json.dumps(row[name], ensure_ascii=False) for name in ("warnings", "details")}
    return {name: row[name] for name in _COLUMNS} | nested


def _csv(pages: Pages) -> Iterator[bytes]:
    for number, rows in enumerate(pages):
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS)
        if number == 0:
            writer.writeheader()
        writer.writerows(map(_flat, rows))
        yield text.getvalue().encode()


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
