"""Read the files of a download or a folder, and show how far it has come."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import rich.progress

from shiftproof.cli.output.terminal import err
from shiftproof.core.catalogue.scanners.places import visible
from shiftproof.core.ingest.archives import Member, members_in


def unpack(source: Path, folder: Path) -> None:
    with members_of(source) as members:
        for member in members:
            member.save(folder / member.path)


@contextmanager
def members_of(source: Path) -> Iterator[Iterator[Member]]:
    if source.is_dir():
        with err.status("Reading the folder"):
            yield _folder_members(source, PurePosixPath(), ())
        return
    with (
        rich.progress.open(source, "rb", description="Unpacking", console=err) as file,
        members_in(source, file) as members,
    ):
        yield members


def _folder_members(
    folder: Path, inside: PurePosixPath, above: tuple[Path, ...]
) -> Iterator[Member]:
    """Yield a folder's files, following links unless they go round in a circle."""
    above = (*above, folder.resolve())
    for path in visible(folder):
        if path.is_file():
            yield Member(inside / path.name, path.stat().st_size, partial(_open, path))
        elif path.is_dir() and path.resolve() not in above:
            yield from _folder_members(path, inside / path.name, above)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")
