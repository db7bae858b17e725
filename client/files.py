"""Wherever the client takes a file, it takes a path or an open binary file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

File = str | os.PathLike[str] | IO[bytes]


def path_of(file: File) -> Path | None:
    """Return the file's path, or None for an open file that has no name."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return Path(name) if isinstance(name, str | os.PathLike) else None


@contextmanager
def reading(file: File) -> Iterator[IO[bytes]]:
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened:
            yield opened
    else:
        yield file


@contextmanager
def writing(file: File) -> Iterator[IO[bytes]]:
    """Open it for writing. A path is replaced only once the block has ended well."""
    if not isinstance(file, str | os.PathLike):
        yield file
    elif (path := Path(file)).exists() and not path.is_file():  # a pipe or a device stays one
        with path.open("wb") as opened:
            yield opened
    else:
        with _replacing(path) as opened:
            yield opened


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f".shiftproof-{secrets.token_hex(4)}.part")
    try:
        opened = draft.open("xb")
    except OSError as error:  # it would name the draft
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with opened:
            with suppress(OSError):  # it is new, or the file system has no modes
                shutil.copymode(target, draft)
            yield opened
            opened.flush()
            os.fsync(opened.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
