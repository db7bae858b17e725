"""Write a mirror's Parquet rows out in the dataset's official layout, with bytes unchanged."""

import csv
import re
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shiftproof.cli.fetch.parquet_shards import Row, read_rows
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.scanners.camelyon import patch_path
from shiftproof.core.catalogue.scanners.folders import IMAGE_SUFFIXES
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import normalise_name, quoted

# Not hidden from a scan, not like a name that is made up here, and legal on any file system.
_PLAIN_NAME = re.compile(r'(?!\.|__MACOSX|unnamed_)[^\x00-\x1f\x7f:*?"<>|]+', re.IGNORECASE)
_MAX_NAME_BYTES = 255
_PATCH_COLUMNS = ("image_id", "patient", "node", "x_coord", "y_coord", "label", "slide", "center")
_METADATA_HEADER = ("", "patient", "node", "x_coord", "y_coord", "tumor", "slide", "center")
_HIGHEST = {"label": 1, "center": 4}


def write_folders(entry: DatasetEntry, shards: Sequence[Path], staged: Path) -> int:
    """Write <domain>/<class>/<image>. Returns how many images could not keep their own names."""
    domains = {normalise_name(name): name for name in entry.domains}
    classes = {normalise_name(name): name for name in entry.classes}
    renamed = 0
    for position, row in enumerate(read_rows(shards, ("domain", "label"))):
        folder = staged / _published(row, "domain", domains) / _published(row, "label", classes)
        folder.mkdir(parents=True, exist_ok=True)
        name = _own_name(row.path)
        if name is None or (folder / name).exists():
            # These sort in the mirror's order, which is likely to be the originals'.
            name = f"unnamed_{position:09}{'.png' if row.image[1:4] == b'PNG' else '.jpg'}"
            renamed += 1
        (folder / name).write_bytes(row.image)
    return renamed


def _published(row: Row, column: str, choices: Mapping[str, str]) -> str:
    """Return the published name of a row's domain or class. A mirror has its own numbering."""
    value = row.cells[column]
    if isinstance(value, int):
        if not 0 <= value < len(names := row.names.get(column, ())):
            raise row.fault(f"the file's metadata has no name for {column} {value}")
        value = names[value]
    if (name := choices.get(normalise_name(str(value)))) is None:
        raise row.fault(f"the {column} {quoted(value)} is not one of this dataset's")
    return name


def _own_name(path: object) -> str | None:
    """Return the file name in a row's `image.path`, if it is safe to write and a scan finds it."""
    if not isinstance(path, str):
        return None
    # An image from an archive has a path such as zip://dog/1.jpg::PACS.zip.
    name = re.split(r"[/\\]", path.partition("::")[0])[-1]
    plain = _PLAIN_NAME.fullmatch(name) and len(name.encode()) <= _MAX_NAME_BYTES
    return name if plain and Path(name).suffix.lower() in IMAGE_SUFFIXES else None


def write_patches(shards: Sequence[Path], staged: Path) -> None:
    """Write Camelyon17's patches, and a metadata.csv that lists them by `image_id`."""
    numbers = array("i")
    for row in read_rows(shards, _PATCH_COLUMNS):
        values = [_number(row, column) for column in _PATCH_COLUMNS]
        numbers.extend(values)
        path = staged.joinpath(*patch_path(*_as_text(values)[1:5]))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != row.image:
            raise row.fault(f"an earlier row has another image for {path.name}")
        path.write_bytes(row.image)
    table = np.asarray(numbers).reshape(-1, len(_PATCH_COLUMNS))
    identities, order = np.unique(table[:, 0], return_index=True)
    if len(identities) < len(table):
        raise InputError("Some rows have the same image_id. Give each of the mirror's shards once.")
    with (staged / "metadata.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_METADATA_HEADER)
        writer.writerows(_as_text(table[at].tolist()) for at in order)


def _number(row: Row, column: str) -> int:
    text, highest = str(row.cells[column]), _HIGHEST.get(column, 999_999_999)
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) > highest:
        raise row.fault(f"{column} is {quoted(text)}, not a number from 0 to {highest:,}")
    # The counts by hospital would not show a mirror that numbers its classes the other way.
    if column == "label" and "tumor" in map(normalise_name, row.names.get(column, ())[:1]):
        return 1 - int(text)
    return int(text)


def _as_text(values: Sequence[int]) -> list[str]:
    """Return a row as WILDS writes it, where a patient has three digits."""
    identity, patient, *others = values
    return [str(identity), f"{patient:03}", *map(str, others)]
