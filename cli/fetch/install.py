"""Put a dataset in its place under the data root: all of it, or nothing."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from shiftproof.cli.fetch.assemble import assemble, cause, locate
from shiftproof.cli.fetch.download import download
from shiftproof.cli.fetch.responses import DownloadError
from shiftproof.cli.output.terminal import say
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, scan
from shiftproof.core.errors import InputError
from shiftproof.core.ingest.archives import DamagedArchiveError


def install(entry: DatasetEntry, root: Path, sources: Sequence[Path] = ()) -> Contents:
    """Install a dataset from `sources`, which are files or folders, or else by downloading."""
    if present := _present(entry, root):
        return present
    # Hidden, so that nothing in it is taken for a dataset. Partial downloads wait here.
    work = root / ".downloads" / Path(entry.folder).parts[0]
    try:
        work.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{root} cannot be written ({error.strerror}). Set SHIFTPROOF_DATA to another folder."
        ) from error
    with FileLock(f"{work}.lock"):
        if present := _present(entry, root):  # another command may have held the lock
            return present
        work.mkdir(exist_ok=True)
        if sources:
            _put_in_place(entry, sources, work, root)
        else:
            _fetch(entry, work, root)
        shutil.rmtree(work)
    return scan(entry, root)


def _present(entry: DatasetEntry, root: Path) -> Contents | None:
    try:
        contents = scan(entry, root)
    except InputError as error:
        place = root / entry.folder
        if place.is_dir() and any(place.iterdir()):  # the user's files, and not ours to delete
            raise InputError(
                f"{place} holds an incomplete or damaged copy. Move it away, and run the command "
                "again."
            ) from error
        return None
    if contents.location:
        say("Nothing was fetched. To replace the copy that is here, move its folder away first.")
    return contents


def _fetch(entry: DatasetEntry, work: Path, root: Path) -> None:
    try:
        files = [download(wanted, work) for wanted in entry.downloads]
    except DownloadError as error:
        by_hand = " ".join(f"--from {wanted.filename}" for wanted in entry.downloads)
        raise DownloadError(
            f"{error}\nRun the command again later, or get the dataset in a browser and run "
            f"`shiftproof data fetch {entry.name} {by_hand}`."
        ) from None
    try:
        _put_in_place(entry, files, work, root)
    except DamagedArchiveError as error:
        error.archive.unlink()  # or the next try would trust it
        raise DownloadError(
            f"{error.archive.name} arrived cut off or fails its checksum, and was deleted. "
            "Run the command again."
        ) from error
    except InputError as error:  # it came whole, and may have taken hours
        raise DownloadError(f"{error} The download is kept until you delete {work}.") from error


def _put_in_place(entry: DatasetEntry, sources: Sequence[Path], work: Path, root: Path) -> None:
    # Named as the dataset's folder is, so that the survey looks into a wrapping folder.
    staged, place = work / work.name, root / entry.folder
    with suppress(FileNotFoundError):
        shutil.rmtree(staged)  # left by a command that was killed
    staged.mkdir()
    try:
        assemble(entry, sources, staged)
        location = _located(entry, staged)
        place.parent.mkdir(parents=True, exist_ok=True)
        location.replace(place)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _located(entry: DatasetEntry, staged: Path) -> Path:
    try:
        return locate(entry, staged)
    except InputError as error:
        problem = cause(entry, error).replace(f"{staged}/", "").replace(str(staged), "it")
        raise InputError(
            f"The archive does not hold {entry.name} as it is published, so nothing was "
            f"installed: {problem}"
        ) from error
