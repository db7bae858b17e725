"""Turn downloads, or files and folders that the user got by hand, into a dataset's folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from shiftproof.cli.fetch import camera_traps
from shiftproof.cli.fetch.archives import members_of, unpack
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.downloads import file_md5
from shiftproof.core.catalogue.layout import UnavailableError, scan
from shiftproof.core.catalogue.scanners.mnist import read_items
from shiftproof.core.catalogue.scanners.places import subfolders
from shiftproof.core.errors import InputError


def assemble(entry: DatasetEntry, given: Sequence[Path], staged: Path) -> None:
    sources = [source for path in given for source in _narrowed(entry, path)]
    if entry.assembly == "annotated":
        camera_traps.build(entry, sources, staged)
    elif entry.assembly == "copied":
        _collect(entry, sources, staged)
    else:
        for source in sources:
            unpack(source, staged)


def _narrowed(entry: DatasetEntry, path: Path) -> list[Path]:
    """Narrow a folder, which may hold much else, to the dataset or its downloads."""
    if not path.is_dir():
        return [path]
    errors = []
    for root in (path, *subfolders(path)):
        try:
            return [locate(entry, root)]
        except InputError as error:
            errors.append(error)
    named = [path / wanted.filename for wanted in entry.downloads]
    if downloads := [file for file in named if file.is_file()]:
        return downloads
    if entry.assembly != "unpacked":  # these pick their files by name
        return [path]
    raise InputError(f"{path} does not hold {entry.name}: {cause(entry, errors[0])}")


def cause(entry: DatasetEntry, error: InputError) -> str:
    """Return a scan's complaint, without its advice to fetch."""
    return f"{entry.name} {error.problem}." if isinstance(error, UnavailableError) else str(error)


def locate(entry: DatasetEntry, root: Path) -> Path:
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
