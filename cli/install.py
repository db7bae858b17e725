"""Put a dataset in its place under the data root: all of it, or nothing."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from shiftproof.cli.archives import unpack
from shiftproof.cli.download import DownloadError, download
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, survey
from shiftproof.core.errors import InputError


def install(entry: DatasetEntry, root: Path, archive: Path | None = None) -> Contents:
    with suppress(InputError):
        return survey(entry, root)
    place = root / entry.folder
    if place.is_dir() and any(place.iterdir()):  # the user's files, and not ours to delete
        raise InputError(
            f"{place} holds an incomplete or damaged copy. Move it away, and run the command again."
        )
    # Hidden, so that nothing in it is taken for a dataset. Partial downloads wait here.
    downloads = root / ".downloads" / entry.name
    downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(downloads.with_suffix(".lock")), TemporaryDirectory(dir=downloads) as scratch:
        staged = Path(scratch) / place.relative_to(root).parts[0]
        staged.mkdir()
        if archive is None:
            _stage_downloads(entry, downloads, staged)
        else:
            unpack(archive, staged)
        location = _located(entry, staged)
        place.parent.mkdir(parents=True, exist_ok=True)
        location.replace(place)
    shutil.rmtree(downloads)
    return survey(entry, root)


def _stage_downloads(entry: DatasetEntry, downloads: Path, staged: Path) -> None:
    for wanted in entry.downloads:
        try:
            path = download(wanted, downloads)
        except DownloadError as error:
            raise DownloadError(
                f"{error} Run the command again to resume, or get the dataset in a browser and "
                f"run `shiftproof data fetch {entry.name} --from ARCHIVE`."
            ) from None
        try:
            (unpack if wanted.archive else shutil.copy)(path, staged)
        except InputError:
            path.unlink()  # or the next try would trust it
            raise


def _located(entry: DatasetEntry, staged: Path) -> Path:
    try:
        location = survey(entry, staged).location
    except InputError as error:
        raise InputError(
            f"The archive does not hold {entry.name} in its published layout, so nothing was "
            f"installed. Its domains are {', '.join(entry.domains)}; see docs/datasets.md."
        ) from error
    assert location is not None
    return location
