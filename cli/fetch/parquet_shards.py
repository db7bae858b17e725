"""Read the rows of a mirror's Parquet shards, a few at a time."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet
import rich.progress

from shiftproof.cli.output.terminal import err
from shiftproof.core.errors import InputError, described
from shiftproof.core.text.names import first_of, storable

_ROWS_AT_ONCE = 32
# Without a buffer, Arrow reads a whole row group's column.
_BUFFER_BYTES = 2**20
_SHARD = re.compile(r"(?P<split>.+)-(?P<number>\d{5})-of-(?P<total>\d{5})\.parquet")


class Row(NamedTuple):
    shard: Path
    number: int
    image: bytes
    # As the mirror gives it: it may be missing, or not a plain name.
    path: object
    cells: Mapping[str, Any]
    # The names that the shard's metadata gives to each column of class numbers.
    names: Mapping[str, Sequence[str]]

    def fault(self, problem: str) -> InputError:
        return InputError(
            f"{storable(self.shard.name)}, row {self.number}: {problem}. Use the files of the "
            "dataset's mirror, or its original archive."
        )


def shards_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.parquet") if path.is_file())


def read_rows(shards: Sequence[Path], columns: Sequence[str]) -> Iterator[Row]:
    """Yield each row's image and `columns`, with the shards in the order of their names."""
    shards = sorted({shard.resolve(): shard for shard in shards}.values(), key=lambda at: at.name)
    _require_all(shards)
    total = 0
    for shard in shards:  # so that a bad one is found before anything is written
        with _opened(shard, columns) as table:
            total += table.metadata.num_rows
    rows = (row for shard in shards for row in _rows(shard, columns))
    yield from rich.progress.track(rows, "Writing the images", total, console=err)


def _require_all(shards: Sequence[Path]) -> None:
    numbers = defaultdict(set)
    for shard in shards:
        if named := _SHARD.fullmatch(shard.name):
            numbers[named["split"], int(named["total"])].add(int(named["number"]))
    lacking = [
        f"{split}-{number:05}-of-{total:05}.parquet"
        for (split, total), held in numbers.items()
        if len(held) < total
        for number in range(total)
        if number not in held
    ]
    if lacking:
        raise InputError(
            f"Some shards are missing: {storable(first_of(lacking))}. Give --from for each, or for "
            "the folder that holds them all."
        )


def _rows(shard: Path, columns: Sequence[str]) -> Iterator[Row]:
    with _opened(shard, columns) as table:
        names = _class_names(table.schema_arrow)
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=["image", *columns], use_threads=False)
        for number, cells in enumerate(row for batch in batches for row in batch.to_pylist()):
            image = cells.pop("image")
            image = image if isinstance(image, dict) else {"bytes": image}
            row = Row(shard, number, image.get("bytes", b""), image.get("path"), cells, names)
            if not row.image or not isinstance(row.image, bytes):
                raise row.fault("it holds no image")
            yield row


def _class_names(schema: Any) -> dict[str, list[str]]:
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features", {}).items()
    return {name: list(map(str, each["names"])) for name, each in features if "names" in each}


@contextmanager
def _opened(shard: Path, columns: Sequence[str]) -> Iterator[Any]:
    name = storable(shard.name)
    try:
        with shard.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            held = table.schema_arrow.names
            if lacking := [column for column in ("image", *columns) if column not in held]:
                raise InputError(
                    f"{name} lacks the columns {', '.join(lacking)}. Use the files of this "
                    "dataset's mirror, or register other data with `shiftproof data add`."
                )
            yield table
    except InputError:
        raise
    except (pyarrow.ArrowException, AttributeError, OSError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{name} is not a whole Parquet file ({described(error)}). Download it again."
        ) from error
