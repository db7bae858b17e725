"""Read the files of a zip, a tar or a folder: plain ones only, and none that leads outside."""

import errno
import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import rich.progress

from shiftproof.cli.terminal import err
from shiftproof.core.catalogue.names import quoted
from shiftproof.core.catalogue.surveys.places import visible
from shiftproof.core.errors import InputError

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    UnicodeDecodeError,
)
_BAD_NAME = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


class DamagedArchiveError(InputError):
    def __init__(self, archive: Path) -> None:
        super().__init__(
            f"{archive} is not a whole zip or tar file: it is cut off, fails its checksum, or is "
            "a saved web page. Download it again."
        )
        self.archive = archive


class Member(NamedTuple):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]

    def save(self, target: Path) -> None:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if self.size > shutil.disk_usage(target.parent).free:
                raise InputError(f"{self.path} unpacks to more than the disk has free. Make room.")
            with self.open() as content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            raise InputError(
                f"The archive holds {quoted(str(self.path))}, a name that is too long or is also "
                "a folder's. Use an archive of plain files."
            ) from error


def unpack(source: Path, folder: Path) -> None:
    with members_of(source) as members:
        for member in members:
            member.save(folder / member.path)


@contextmanager
def members_of(source: Path) -> Iterator[Iterator[Member]]:
    """Damage shows as they are read, and some only after the last: read them all to be sure."""
    if source.is_dir():
        with err.status("Reading the folder"):
            yield _folder_members(source, PurePosixPath(), ())
        return
    try:
        with rich.progress.open(source, "rb", description="Unpacking", console=err) as file:
            zipped = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
            file.seek(0)
            yield (_zip_members if zipped else _tar_members)(source, file)
    except _DAMAGE as error:
        raise DamagedArchiveError(source) from error
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise InputError(
            f"{source} cannot be unpacked here ({error}). Unpack it, and give --from the folder."
        ) from error


def _inside(archive: Path, name: str, plain: bool) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if not plain or path.is_absolute() or ".." in path.parts or "\0" in name:
        raise InputError(
            f"{archive} holds {quoted(name)}, which is a link or leads outside its folder. "
            "Use an archive of plain files."
        )
    return path


def _zip_members(archive: Path, file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as opened:
        for member in opened.infolist():
            if not member.filename.endswith(("/", "\\")):
                plain = not stat.S_ISLNK(member.external_attr >> 16)
                path = _inside(archive, member.filename, plain)
                yield Member(path, member.file_size, partial(opened.open, member))


def _tar_members(archive: Path, file: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=file) as opened:

        def content(member: tarfile.TarInfo) -> IO[bytes]:
            extracted = opened.extractfile(member)
            assert extracted is not None
            return extracted

        for member in opened:
            if not member.isdir():
                path = _inside(archive, member.name, member.isfile())
                yield Member(path, member.size, partial(content, member))
        # tarfile takes a cut between two members for the end. A whole file closes with zeros.
        assert opened.fileobj is not None
        opened.fileobj.seek(opened.offset)
        if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        while opened.fileobj.read(tarfile.RECORDSIZE):  # gzip checks its CRC at the very end
            pass


def _folder_members(
    folder: Path, inside: PurePosixPath, above: tuple[Path, ...]
) -> Iterator[Member]:
    """The user's own links are followed, unless they go round in a circle."""
    above = (*above, folder.resolve())
    for path in visible(folder):
        if path.is_file():
            yield Member(inside / path.name, path.stat().st_size, partial(_open, path))
        elif path.is_dir() and path.resolve() not in above:
            yield from _folder_members(path, inside / path.name, above)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")
