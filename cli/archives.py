"""Unpack a zip or tar file: plain files only, inside the folder, and within the free space."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from shiftproof.core.errors import InputError

_Member = tuple[str, int, IO[bytes] | None]


def unpack(archive: Path, folder: Path) -> None:
    room = shutil.disk_usage(folder).free
    members = _zip_members(archive) if zipfile.is_zipfile(archive) else _tar_members(archive)
    try:
        for name, size, content in members:
            inside = PurePosixPath(name.replace("\\", "/"))
            if content is None or inside.is_absolute() or ".." in inside.parts:
                raise InputError(
                    f"{archive} holds {name!r}, which is a link or leads outside its folder. "
                    "Use an archive of plain files."
                )
            room -= size
            if room < 0:
                raise InputError(f"{archive} unpacks to more than the disk has free. Make room.")
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            with content, (folder / inside).open("wb") as file:
                shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{archive} is not a whole zip or tar file: it is cut off, or a saved web page. "
            "Download it again."
        ) from error
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise InputError(
            f"{archive} cannot be unpacked here ({error}). Unpack it into SHIFTPROOF_DATA yourself."
        ) from error


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            if not member.is_dir():
                link = stat.S_ISLNK(member.external_attr >> 16)
                yield member.filename, member.file_size, None if link else opened.open(member)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for member in opened:
            if not member.isdir():
                content = opened.extractfile(member) if member.isfile() else None
                yield member.name, member.size, content
        # tarfile takes a cut between two members for the end. A whole file closes with zeros.
        assert opened.fileobj is not None
        opened.fileobj.seek(opened.offset)
        if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
