"""List a user's dataset, whichever form it has, without decoding an image."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftproof.core.catalogue.layout import size_of
from shiftproof.core.errors import InputError
from shiftproof.core.ingest.builder import InventoryBuilder, some
from shiftproof.core.ingest.columns import USUAL_COLUMNS, ColumnChoice, Header, find_header
from shiftproof.core.ingest.folder_tree import read_tree
from shiftproof.core.ingest.manifests import read_manifest
from shiftproof.core.ingest.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, TableError
from shiftproof.core.ingest.walk import MAX_DEPTH, images_under, is_system_file
from shiftproof.core.text.names import storable


def gather(
    path: Path, name: str, *, confined: bool = False, columns: ColumnChoice = USUAL_COLUMNS
) -> InventoryBuilder:
    """List the images of a manifest, or of a folder that holds a manifest or a tree."""
    path = path.resolve()
    if path.is_file():
        gathering = InventoryBuilder(path.parent, name)
        with _blaming(gathering):
            if (header := find_header(path, columns)) is None:
                raise TableError(
                    "has no header that names the columns path, label and domain. Give a CSV or "
                    ".xlsx file that has one, a folder, or a zip or tar file."
                )
            read_manifest(gathering, path, header, confined=confined)
        return gathering
    gathering = InventoryBuilder(path, name)
    if not path.is_dir():
        raise gathering.refusal("is not a folder or a file on this machine. Check the path.")
    tables = _tables_in(gathering, columns)
    whole = {inner: header for inner, header in tables.items() if not header.lacking}
    # A workbook beside a CSV file is most often where that was saved from.
    texts = [inner for inner in whole if not inner.lower().endswith(WORKBOOK_SUFFIXES)]
    if len(manifests := texts or list(whole)) > 1:
        raise gathering.refusal(
            f"holds the manifests {some(manifests)}. Join them into one, give the path of the "
            "one that is meant, or remove them if the folders give the domains and classes."
        )
    if not manifests:
        _read_tree_beside(gathering, tables, columns)
        return gathering
    (inner,) = manifests
    gathering = InventoryBuilder(path, f"{inner} in {name}", path / inner)
    gathering.notes.append(storable(f"The labels and domains are those in {inner!r}."))
    with _blaming(gathering):
        read_manifest(gathering, path / inner, whole[inner], confined=confined)
    listed = _listed(gathering, confined=confined)
    for place, image in images_under(gathering):
        if hash(image) not in listed:
            shown = "/".join((*place, Path(image).name))
            gathering.skip("not in the manifest", shown, is_loss=True)
    return gathering


@contextmanager
def _blaming(gathering: InventoryBuilder, inner: str = "") -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise gathering.refusal(
            f"holds {inner!r}, which {error}" if inner else str(error)
        ) from None


def _read_tree_beside(
    gathering: InventoryBuilder, tables: dict[str, Header], columns: ColumnChoice
) -> None:
    """Read the folders, unless one of the tables that lack a column must be meant instead."""
    for inner, header in tables.items():
        # To pass over its patients or its test images would raise the figures.
        if columns.given or header.candidates["group"] or header.candidates["split"]:
            raise gathering.refusal(
                f"holds {inner!r}, which {header.complaint()} Or add what it lacks, or remove it "
                "if the folders say all."
            )
        gathering.notes.append(storable(f"Passed over {inner!r}, which {header.complaint()}"))
    if columns.given:
        raise gathering.refusal("holds no manifest whose columns could be chosen. Name none.")
    try:
        read_tree(gathering)
    except InputError as error:
        raise InputError(" ".join([str(error), *gathering.notes[: len(tables)]])) from None


def _listed(gathering: InventoryBuilder, *, confined: bool) -> set[int]:
    """The hash of each file's path. A file is decoded and stored once for each of its domains."""
    listed: set[int] = set()
    excess = 0
    for path in gathering.paths():
        if confined:
            excess += size_of(path) if hash(path) in listed else -size_of(path)
        listed.add(hash(path))
    if excess > 0:
        raise gathering.refusal(
            "lists its images in over two domains each on average, the limit for an upload. "
            "Give each image one domain, or none of them is unseen."
        )
    return listed


def _tables_in(gathering: InventoryBuilder, columns: ColumnChoice) -> dict[str, Header]:
    """Find the tables that list images: at the top, in wrapping folders, or one level down."""
    found: dict[str, Header] = {}

    def look_in(folder: Path) -> list[Path]:
        with os.scandir(folder) as entries:
            seen = (each for each in entries if not is_system_file(each.name))
            paths = [Path(e) for e in seen if e.is_dir() or e.name.lower().endswith(TABLE_SUFFIXES)]
        for table in sorted(filter(Path.is_file, paths)):
            with _blaming(gathering, inner := table.relative_to(gathering.folder).as_posix()):
                if header := find_header(table, columns):
                    found[inner] = header
        return sorted(filter(Path.is_dir, paths))

    folders = [gathering.folder]
    for _ in range(MAX_DEPTH):
        wrapping = len(folders) == 1
        folders = [inner for folder in folders for inner in look_in(folder)]
        if not wrapping or any(not header.lacking for header in found.values()):
            break
    return found
