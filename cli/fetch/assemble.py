"""Turn downloads, or files and folders that the user got by hand, into a dataset's folder."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from shiftproof.cli.fetch import camera_traps, parquet_layouts
from shiftproof.cli.fetch.archives import members_of, unpack
from shiftproof.cli.fetch.parquet_shards import shards_in
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.downloads import file_md5
from shiftproof.core.catalogue.layout import UnavailableError, scan
from shiftproof.core.catalogue.scanners.mnist import read_items
from shiftproof.core.catalogue.scanners.places import subfolders
from shiftproof.core.catalogue.scanners.provenance import Provenance, read_provenance
from shiftproof.core.errors import InputError
from shiftproof.core.ingest.manifests.parquet import is_parquet


def assemble(
    entry: DatasetEntry, given: Sequence[Path], staged: Path, origin: Provenance
) -> Provenance:
    """Write the dataset into `staged`, and return what to record of its origin."""
    sources = [source for path in given for source in _narrowed(entry, path)]
    if entry.assembly == "annotated":
        camera_traps.build(entry, sources, staged)
    elif entry.assembly == "copied":
        _collect(entry, sources, staged)
    elif not any(map(is_parquet, sources)):
        for source in sources:
            unpack(source, staged)
    elif entry.assembly == "patches":
        parquet_layouts.write_patches(sources, staged)
    else:
        return replace(origin, renamed=parquet_layouts.write_folders(entry, sources, staged))
    # A copy of a fetched folder is still from where that one came.
    return (len(sources) == 1 and read_provenance(sources[0])) or origin


def _narrowed(entry: DatasetEntry, path: Path) -> list[Path]:
    """Narrow a folder, which may hold much else, to the dataset or its downloads."""
    if not path.is_dir():
        return [path]
    errors = []
    for root in (path, *subfolders(path)):
        try:
            return [_locate(entry, root)]
        except InputError as error:
            errors.append(error)
    named = [path / wanted.filename for wanted in entry.downloads]
    if downloads := [file for file in named if file.is_file()]:
        return downloads
    if entry.assembly in ("copied", "annotated"):  # these pick their files by name
        return [path]
    if mirrored := _mirrored(entry, path):
        return mirrored
    raise InputError(f"{path} does not hold {entry.name}: {cause(entry, errors[0])}")


def _mirrored(entry: DatasetEntry, folder: Path) -> list[Path]:
    """Return a mirror's files, whether they were saved by name or as its repository has them."""
    for mirror in entry.mirrors:
        for file in (folder / mirror.files, folder / PurePosixPath(mirror.files).name):
            if file.is_file() and not is_parquet(file):
                return [file]
    return shards_in(folder) or shards_in(folder / "data")


def cause(entry: DatasetEntry, error: InputError) -> str:
    """Return a scan's complaint, without its advice to fetch."""
    return f"{entry.name} {error.problem}." if isinstance(error, UnavailableError) else str(error)


def _locate(entry: DatasetEntry, root: Path) -> Path:
    location = scan(entry, root).location
    assert location is not None
    return location


def _collect(entry: DatasetEntry, sources: Sequence[Path], staged: Path) -> None:
    """Gather MNIST's four files, gzipped or not, and check each."""
    md5s = {wanted.filename: wanted.md5 for wanted in entry.downloads}
    names = {*md5s, *(name.removesuffix(".gz") for name in md5s)}
    by_md5 = {md5: name for name, md5 in md5s.items()}
    for source in sources:
        name = source.name
        if source.is_file() and name not in names:  # a browser may have renamed it
            name = by_md5.get(file_md5(source), name)
        if source.is_file() and name in names:
            shutil.copyfile(source, staged / name)
            continue
        with members_of(source) as members:
            for member in members:
                if member.path.name in names:
                    member.save(staged / member.path.name)
    for path in staged.iterdir():
        if (md5 := md5s.get(path.name)) and (found := file_md5(path)) != md5:
            raise InputError(
                f"The MD5 of {path.name} is {found}, not the published {md5}. Download it again."
            )
        try:
            read_items(entry, path)
        except InputError:
            raise InputError(f"{path.name} is damaged or cut off. Download it again.") from None
    held = {path.name.removesuffix(".gz") for path in staged.iterdir()}
    if lacking := [name for name in md5s if name.removesuffix(".gz") not in held]:
        raise InputError(
            f"{entry.name} also needs {', '.join(lacking)}. Give --from for each file."
        )
