"""Camelyon17 as WILDS packs it: metadata.csv lists the patches, their labels and hospitals."""

import csv
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, UnavailableError
from shiftproof.core.catalogue.scanners.places import places
from shiftproof.core.catalogue.scanners.published_counts import Finding, class_warnings
from shiftproof.core.errors import InputError, operator_command
from shiftproof.core.text.names import quoted, storable

# A patch's path is made of these values, and digits cannot lead outside the folder.
_DIGITS = ("[0-9]{1,9}", "one to nine digits")
_COLUMNS = {
    **dict.fromkeys(("patient", "node", "x_coord", "y_coord"), _DIGITS),
    "tumor": ("[01]", "0 or 1"),
    "center": ("[0-4]", "a number from 0 to 4"),
}
_VALUES = re.compile(",".join(pattern for pattern, _ in _COLUMNS.values()))


class _Summary(NamedTuple):
    # Rows by hospital and label.
    counts: Counter[tuple[str, int]]
    # The folders that each hospital's patches are in.
    folders: dict[str, set[str]]


def scan(entry: DatasetEntry, root: Path) -> Contents:
    metadata = _find(entry, root)
    status = metadata.stat()
    summary = _summarise(metadata, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    for hospital, folders in summary.folders.items():
        if not any(_holds_patches(metadata.parent / folder) for folder in folders):
            raise UnavailableError(
                entry,
                f"has no patches of {hospital}: metadata.csv puts some in "
                f"{metadata.parent / min(folders)} (was it saved without its leading zeros?)",
            )
    counts = {
        hospital: Counter(
            {name: summary.counts[hospital, label] for label, name in enumerate(entry.classes)}
        )
        for hospital in entry.domains
    }
    return Contents(
        {hospital: held.total() for hospital, held in counts.items()},
        entry.classes,
        metadata.parent,
        warnings=tuple(class_warnings(entry, entry.classes, counts)),
        shared_files=(metadata,),
        class_counts=counts,
    )


def audit(entry: DatasetEntry, contents: Contents) -> Iterator[Finding]:
    (metadata,) = contents.shared_files

    @cache
    def names_in(folder: str) -> set[str]:
        return {path.name for path in (metadata.parent / folder).glob("*.png")}

    missing = Counter(
        hospital for hospital, folder, name, *_ in patches(metadata) if name not in names_in(folder)
    )
    for hospital in entry.domains:
        yield Finding(f"{hospital}, missing patches", missing[hospital], 0)


def patches(metadata: Path) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield each row's hospital, folder, file name, label and patient, in order."""
    for patient, node, x, y, tumor, center in _rows(metadata):
        yield f"hospital_{center}", *patch_path(patient, node, x, y), int(tumor), patient


def patch_path(patient: str, node: str, x: str, y: str) -> tuple[str, str]:
    """Return a patch's folder and file name."""
    slide = f"patient_{patient}_node_{node}"
    return f"patches/{slide}", f"patch_{slide}_x_{x}_y_{y}.png"


def _find(entry: DatasetEntry, root: Path) -> Path:
    for place in places(entry, root):
        # The root may hold some other metadata.csv.
        if (place / "metadata.csv").is_file() and (place != root or (root / "patches").is_dir()):
            return place / "metadata.csv"
    raise UnavailableError(
        entry, f"is not on disk: expected metadata.csv and patches/ in {root / entry.folder}"
    )


@lru_cache(maxsize=4)
def _summarise(metadata: Path, stamp: tuple[int, ...]) -> _Summary:
    """Count the patches. It is cached until `stamp` changes, as every submission scans."""
    summary = _Summary(Counter(), defaultdict(set))
    for (hospital, folder, label), rows in Counter(
        map(itemgetter(0, 1, 3), patches(metadata))
    ).items():
        summary.counts[hospital, label] += rows
        summary.folders[hospital].add(folder)
    return summary


def _holds_patches(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    with os.scandir(folder) as children:  # unlike Path's methods, it can stop at the first
        return any(child.name.startswith("patch_") for child in children)


def _rows(metadata: Path) -> Iterator[tuple[str, ...]]:
    with metadata.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        # `line` is where the row starts: after a stray quote, the reader is far past it.
        reader, line = csv.reader(file), 1
        try:
            header = next(reader, [])
            if unclear := [name for name in _COLUMNS if header.count(name) != 1]:
                raise csv.Error(
                    f"the header needs one column each, between commas, for {', '.join(unclear)}"
                )
            pick = itemgetter(*map(header.index, _COLUMNS))
            line = reader.line_num + 1
            for row in reader:
                if len(row) == len(header) and _VALUES.fullmatch(",".join(values := pick(row))):
                    yield values
                elif any(row):
                    raise csv.Error(_fault(header, row))
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{storable(str(metadata))}, line {line}: {error}. Mend it, or "
                f"move its folder away and run `{operator_command('data fetch camelyon17')}`."
            ) from None


def _fault(header: list[str], row: list[str]) -> str:
    if len(row) != len(header):
        return f"it has {len(row)} values, and the header has {len(header)}"
    values = dict(zip(header, row, strict=True))
    return "; ".join(
        f"{name} is {quoted(values[name])}, and must be {meaning}"
        for name, (pattern, meaning) in _COLUMNS.items()
        if not re.fullmatch(pattern, values[name])
    )
