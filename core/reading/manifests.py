"""Read a CSV file that gives each image's path, label and domain."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, TextIO

from shiftproof.core.catalogue.names import fold, quoted
from shiftproof.core.reading.finding import Finder
from shiftproof.core.reading.gathering import Gathering, some
from shiftproof.core.reading.spellings import key, tidy
from shiftproof.core.reading.walking import SUFFIXES

MAX_LINES = 2_000_000
_LINE_LENGTH, _LINES_ABOVE_HEADER = 100_000, 50
_BOM = "\ufeff"
# A column's own name wins over its others.
_COLUMNS = {
    "path": ("filepath", "imagepath", "imgpath", "file", "filename", "image"),
    "label": ("class", "classname"),
    "domain": ("environment",),
}
# What data frames and spreadsheets write for no value. "None" is left, as many a class's name.
_BLANK = re.compile(r"NA|NULL|(?i:#?n/a|nan)|#[A-Z/0]+[!?]")


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def _opened(manifest: Path, errors: str) -> TextIO:
    with manifest.open("rb") as file:
        return manifest.open(encoding=json.detect_encoding(file.read(4)), errors=errors)


def find_header(manifest: Path) -> Header | None:
    # Leniently, so that a manifest in another encoding is refused and never passed over.
    with _opened(manifest, "replace") as file:
        for number, line in enumerate(islice(_lines(file), _LINES_ABOVE_HEADER), 1):
            for delimiter in ",;\t|":
                text = line.replace("\0", "").lstrip("#\ufffd")
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
                names = list(map(fold, cells))
                if all({own, *others}.intersection(names) for own, others in _COLUMNS.items()):
                    return Header(number, delimiter, names)
    return None


def read_manifest(gathering: Gathering, manifest: Path, *, confined: bool) -> None:
    finder = Finder(gathering, manifest.parent, confined=confined)
    spellings: dict[tuple[str, str, str], str] = {}
    # By a short hash of the file and its domain, as a million paths would fill the memory.
    labels: dict[int, int] = {}
    numbers: dict[str, int] = {}
    missing = 0
    for line, written, label, domain in _rows(gathering, manifest):
        if (path := finder.find(written, line)) is None:
            missing += 1
            gathering.skip("listed but not found", f"{written} (line {line})", is_loss=True)
            continue
        domain_key, label_key = key(domain), key(label)
        _check_spelling(gathering, spellings, ("domain", "", domain_key), domain, line)
        _check_spelling(gathering, spellings, ("label", domain_key, label_key), label, line)
        hashed = hashlib.blake2b(repr((domain_key, path)).encode(), digest_size=11)
        identity = int.from_bytes(hashed.digest())
        number = numbers.setdefault(label_key, len(numbers))
        if identity not in labels:
            labels[identity] = number
            gathering.add(path, domain, label)
        elif labels[identity] == number:
            gathering.skip("listed again", f"{written} (line {line})")
        else:
            raise gathering.refusal(
                f"labels {quoted(written)} as {quoted(label)} on line {line}, and otherwise "
                "further up. An image has one class: delete one of the rows."
            )
    if missing > len(labels):
        raise gathering.refusal(
            f"lists {missing + len(labels):,} files, with "
            f"{gathering.skipped['listed but not found']}. Paths start at the manifest's folder; "
            "to upload, put the manifest and its images in one archive."
        )
    if not labels:
        raise gathering.refusal("lists no images. Add a row for each below the header.")


def _check_spelling(
    gathering: Gathering,
    spellings: dict[tuple[str, str, str], str],
    meaning: tuple[str, str, str],
    name: str,
    line: int,
) -> None:
    if (other := spellings.setdefault(meaning, name)) == name or tidy(other) == tidy(name):
        return
    both = f"{meaning[0]}s {some(sorted((other, name)))}"
    if len(name) == 1 and name.isalpha():
        raise gathering.refusal(
            f"has the {both} (line {line}), which may be one or two. Spell them alike, or "
            "rename one."
        )
    warning = f"merged_names: the {both} are taken for one"
    if len(gathering.warnings) < 10 and warning not in gathering.warnings:
        gathering.warnings.append(warning)


def _rows(gathering: Gathering, manifest: Path) -> Iterator[tuple[int, str, str, str]]:
    if (header := find_header(manifest)) is None:
        raise gathering.refusal(
            "has no header that names the columns path, label and domain. Give a CSV file in "
            "UTF-8 that has one, a folder, or a zip or tar file."
        )
    columns = [_column(gathering, header, name) for name in _COLUMNS]
    for line, cells in _records(gathering, manifest, header):
        path, label, domain = row = ["".join(cells[at : at + 1]).strip() for at in columns]
        if not any(map(str.strip, cells)) or fold(path.lstrip(_BOM)) == header.cells[columns[0]]:
            continue  # files that were joined repeat the header
        if (cells[0].startswith("#") or not all(row)) and not _mentions_image(cells):
            gathering.skip("not a row of data", f"line {line}")
        elif any(map(str.strip, cells[len(header.cells) :])):
            raise gathering.refusal(
                f"has more cells on line {line} than its header has. Put quotes round a value "
                f"that holds {header.delimiter!r}."
            )
        elif blank := [n for n, v in zip(_COLUMNS, row, strict=True) if _is_blank(v, path)]:
            raise gathering.refusal(
                f"has no {blank[0]} on line {line}: {some(cells)}. Fill it in (a word such as "
                "NA counts as empty), or delete the row."
            )
        else:
            yield line, path, label, domain


def _mentions_image(cells: list[str]) -> bool:
    return any(suffix in cell.lower() for cell in cells for suffix in SUFFIXES)


def _is_blank(value: str, path: str) -> bool:
    """A domain may really be called NA, and then it has a folder."""
    if _BLANK.fullmatch(value):
        return value not in path.replace("\\", "/").split("/")[:-1]
    return not value


def _column(gathering: Gathering, header: Header, name: str) -> int:
    wanted = (name,) if name in header.cells else _COLUMNS[name]
    found = [at for at, cell in enumerate(header.cells) if cell in wanted]
    if len(found) > 1:
        raise gathering.refusal(
            f"has {len(found)} columns that could be the {name}, on line {header.line}. Call "
            f"one of them {name}, and the others something else."
        )
    return found[0]


def _records(
    gathering: Gathering, manifest: Path, header: Header
) -> Iterator[tuple[int, list[str]]]:
    with _opened(manifest, "strict") as file:
        below = islice(_lines(file), header.line, None)
        lines = (line.replace("\0", "").rstrip(" \n") + "\n" for line in below)
        # Strictly, or a quote that is never closed would swallow the rows after it.
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        line = header.line + 1
        try:
            for cells in reader:
                if line > MAX_LINES:
                    raise gathering.refusal(f"has over {MAX_LINES:,} lines. List fewer images.")
                yield line, cells
                line = header.line + reader.line_num + 1
        except UnicodeDecodeError:
            raise gathering.refusal('is not in UTF-8. Save it as "CSV UTF-8".') from None
        except csv.Error as error:
            raise gathering.refusal(
                f"cannot be read from line {line} on ({error}). Check its quotes."
            ) from None


def _lines(file: IO[str]) -> Iterator[str]:
    return iter(lambda: file.readline(_LINE_LENGTH), "")
