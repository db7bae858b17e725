"""MNIST's four files, gzipped or not."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from shiftproof.core.catalogue.dataset_entry import DatasetEntry, dealt
from shiftproof.core.catalogue.downloads import file_md5
from shiftproof.core.catalogue.layout import Contents, UnavailableError
from shiftproof.core.catalogue.scanners.places import places
from shiftproof.core.catalogue.scanners.published_counts import Finding
from shiftproof.core.errors import InputError

SIDE = 28


def scan(entry: DatasetEntry, root: Path) -> Contents:
    for folder in places(entry, root):
        files = _four_files(folder)
        if files:
            sizes = [_idx_count(entry, path) for path in files]
            if sizes[0::2] != sizes[1::2]:
                raise UnavailableError(
                    entry, f"has unequal numbers of images and labels in {folder}"
                )
            domains = dealt(sum(sizes[0::2]), tuple(entry.domains))
            return Contents(domains, entry.classes, folder, shared_files=tuple(files))
    raise UnavailableError(entry, f"is not on disk: its four files belong in {root / entry.folder}")


def audit(entry: DatasetEntry, contents: Contents) -> Iterator[Finding]:
    published = {wanted.filename: wanted.md5 for wanted in entry.downloads}
    for path in contents.shared_files:
        state = "whole"
        try:
            read_items(entry, path)
        except InputError:
            state = "damaged"
        yield Finding(path.name, state, "whole")
        if md5 := published.get(path.name):  # none is published for an unpacked file
            yield Finding(f"{path.name}, MD5", file_md5(path), md5)


def read_items(entry: DatasetEntry, path: Path) -> bytes:
    """Return a file's pixels or labels, a byte each."""
    content = _read(entry, path)
    header, item = (16, SIDE * SIDE) if "images" in path.name else (8, 1)
    if len(content) != header + item * int.from_bytes(content[4:8]):
        raise _damaged(entry, path)
    return content[header:]


def _four_files(folder: Path) -> list[Path]:
    """Return the training and then the test images and labels, or none unless all are there."""
    files = []
    for part in ("train", "t10k"):
        for name in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"):
            forms = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
            files += forms[:1]
    return files if len(files) == 4 else []


def _read(entry: DatasetEntry, path: Path, size: int = -1) -> bytes:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return file.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _damaged(entry, path) from error


def _damaged(entry: DatasetEntry, path: Path) -> InputError:
    return UnavailableError(entry, f"has a damaged or cut-off file, {path}; move its folder away")


def _idx_count(entry: DatasetEntry, path: Path) -> int:
    magic, count = struct.unpack(">II", _read(entry, path, 8).ljust(8, b"\0"))
    if magic != (2051 if "images" in path.name else 2049):
        raise _damaged(entry, path)
    return int(count)
