"""Rows as files, written a page at a time so that memory stays level."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from tempfile import TemporaryFile
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from shiftproof.core.text.spreadsheets import inert

Pages = Iterable[Sequence[Mapping[Any, Any]]]

_JSON = json.JSONEncoder(ensure_ascii=False)


def _flattened(model: type[BaseModel], pages: Pages) -> Iterator[list[dict[str, Any]]]:
    """Yield each page with the model's columns, and its lists and objects as JSON."""
    fields = model.model_fields
    nested = [name for name, each in fields.items() if get_origin(each.annotation) in (list, dict)]
    for rows in pages:
        yield [
            {name: row[name] for name in fields} | {n: _JSON.encode(row[n]) for n in nested}
            for row in rows
        ]


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, line) for line in lines)
    return text.getvalue()


def _csv(model: type[BaseModel], pages: Pages) -> Iterator[bytes]:
    yield csv_text([model.model_fields]).encode()
    for rows in _flattened(model, pages):
        yield csv_text(row.values() for row in rows).encode()


def _parquet(model: type[BaseModel], pages: Pages) -> Iterator[bytes]:
    import pyarrow  # slow to import, and seldom needed
    import pyarrow.parquet

    def arrow_type(annotation: Any) -> Any:
        kinds = {int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
        return kinds.get((*get_args(annotation), annotation)[0], pyarrow.string())

    schema = pyarrow.schema([(n, arrow_type(f.annotation)) for n, f in model.model_fields.items()])
    with TemporaryFile() as file:
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for rows in _flattened(model, pages):
                writer.write_table(pyarrow.Table.from_pylist(rows, schema))
        file.seek(0)
        while part := file.read(2**20):
            yield part


class Export(NamedTuple):
    media_type: str
    # Given the model that a row fits, and the rows.
    write: Callable[[type[BaseModel], Pages], Iterator[bytes]]


EXPORTS = {
    "csv": Export("text/csv", _csv),
    "parquet": Export("application/vnd.apache.parquet", _parquet),
}
