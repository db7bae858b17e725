"""Put a dataset in its place under the data root: all of it, or nothing."""

import errno
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from shiftproof.cli.fetch.assemble import assemble, cause
from shiftproof.cli.fetch.download import DownloadError, download
from shiftproof.cli.fetch.mirrors import download_mirror
from shiftproof.cli.output.terminal import say
from shiftproof.cli.output.verify import one_line
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, scan
from shiftproof.core.catalogue.scanners.provenance import Provenance, write_provenance
from shiftproof.core.catalogue.scanners.published_counts import compare
from shiftproof.core.errors import InputError, ShiftproofError, cure, operator_command
from shiftproof.core.ingest.archives import DamagedArchiveError, TooLargeError
from shiftproof.core.text.names import first_of, storable
from shiftproof.store.redaction import redact

_DIFFERENCES_NAMED = 8


class _OtherContentsError(ShiftproofError):
    """A mirror holds a usable dataset, but not the published one."""


def install(entry: DatasetEntry, root: Path, sources: Sequence[Path] = ()) -> Contents:
    """Install a dataset from `sources`, which are files or folders, or else by downloading."""
    if present := _present(entry, root):
        return present
    # Hidden, so that nothing in it is taken for a dataset. Partial downloads wait here.
    work = root / ".downloads" / Path(entry.folder).parts[0]
    try:
        work.parent.mkdir(parents=True, exist_ok=True)
        Path(f"{work}.lock").touch()
    except OSError as error:
        # The worker's mount is read-only, and a folder of the host's is seldom the image's user's.
        fetch = operator_command(f"data fetch {entry.name}")
        advice = cure(
            "Set SHIFTPROOF_DATA to another folder.",
            compose=f'Run `{fetch}`, with `--user "$(id -u)"` after exec if the folder is yours.',
        )
        raise InputError(f"{root} cannot be written ({error.strerror}). {advice}") from error
    with FileLock(f"{work}.lock"):
        if present := _present(entry, root):  # another command may have held the lock
            return present
        work.mkdir(exist_ok=True)
        try:
            if sources:
                _put_in_place(entry, sources, Provenance("local", _names(sources)), work, root)
            else:
                _fetch(entry, work, root)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ShiftproofError(
                f"{root} has too little room for {entry.name} ({error.strerror}). Make room, and "
                "run the command again: what was downloaded is kept."
            ) from error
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
    """Install from the first source that gives the dataset: a mirror, or else the original."""
    sources: dict[str, Callable[[], tuple[list[Path], Provenance]]] = {
        f"the mirror {mirror.repository}": partial(download_mirror, mirror, work)
        for mirror in entry.mirrors
    }
    if entry.downloads:
        sources["the original host"] = partial(_download_original, entry, work)
    failures = []
    for name, get in sources.items():
        say(f"Fetching {entry.name} from {name}.")
        try:
            _install_download(entry, *get(), work, root)
            return
        except DownloadError as error:
            failures.append(f"From {name}: {error}")
            if len(failures) < len(sources):
                say(redact(str(error)))
    advice = f"Run the command again later, or get the dataset in a browser and {_by_hand(entry)}."
    raise DownloadError("\n".join([f"{entry.name} could not be fetched.", *failures, advice]))


def _by_hand(entry: DatasetEntry) -> str:
    names = [each.filename for each in entry.downloads] or ["PATH"]
    folder = cure("", compose="/state/")
    sources = " ".join(f"--from {folder}{name}" for name in names)
    copy = cure("", compose=f"copy each file in with `docker compose cp FILE api:{folder}`, then ")
    return f"{copy}run `{operator_command(f'data fetch {entry.name} {sources}')}`"


def _download_original(entry: DatasetEntry, work: Path) -> tuple[list[Path], Provenance]:
    files = [download(wanted, work) for wanted in entry.downloads]
    return files, Provenance("original", _names(files))


def _names(paths: Sequence[Path]) -> str:
    return first_of([storable(path.name or path.resolve().name) for path in paths])


def _install_download(
    entry: DatasetEntry, files: Sequence[Path], origin: Provenance, work: Path, root: Path
) -> None:
    try:
        _put_in_place(entry, files, origin, work, root)
    except DamagedArchiveError as error:
        error.archive.unlink()  # or the next try would trust it
        raise DownloadError(
            f"{error.archive.name} arrived cut off or fails its checksum, and was deleted."
        ) from error
    except _OtherContentsError as error:
        folder = shlex.quote(str(files[0].parent))
        fetch = operator_command(f"data fetch {entry.name} --from {folder}")
        raise DownloadError(f"{error} To use it all the same, run `{fetch}`.") from error
    except InputError as error:  # it came whole, and may have taken hours
        # Another source would need as much room.
        kind = ShiftproofError if isinstance(error, TooLargeError) else DownloadError
        raise kind(f"{error} The download is kept in {files[0].parent}.") from error


def _put_in_place(
    entry: DatasetEntry, sources: Sequence[Path], origin: Provenance, work: Path, root: Path
) -> None:
    # Named as the dataset's folder is, so that the survey looks into a wrapping folder.
    staged, place = work / work.name, root / entry.folder
    with suppress(FileNotFoundError):
        shutil.rmtree(staged)  # left by a command that was killed
    staged.mkdir()
    try:
        provenance = assemble(entry, sources, staged, origin)
        contents = _scanned(entry, staged)
        if origin.kind == "mirror":
            _require_published(entry, contents)
        assert contents.location is not None
        write_provenance(contents.location, provenance)
        place.parent.mkdir(parents=True, exist_ok=True)
        contents.location.replace(place)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _scanned(entry: DatasetEntry, staged: Path) -> Contents:
    try:
        return scan(entry, staged)
    except InputError as error:
        problem = cause(entry, error).replace(f"{staged}/", "").replace(str(staged), "it")
        raise InputError(
            f"The archive does not hold {entry.name} as it is published, so nothing was "
            f"installed: {problem}"
        ) from error


def _require_published(entry: DatasetEntry, contents: Contents) -> None:
    differences = [
        one_line(f"{each.subject}: {each.found}, not {each.published}")
        for each in compare(entry, contents)
        if each.differs
    ]
    if differences:
        raise _OtherContentsError(
            f"It differs from the published {entry.name}, so it was not installed "
            f"({'; '.join(differences[:_DIFFERENCES_NAMED])})."
        )
