"""Folders for work in progress. They are under the home, since /tmp is often small."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from shiftproof.store.settings import Settings


@contextmanager
def scratch(settings: Settings) -> Iterator[Path]:
    """Yield an empty folder, which goes when the block ends or, after a kill, with the next."""
    parent = settings.cache / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    for other in filter(Path.is_dir, parent.iterdir()):
        with suppress(Timeout, PermissionError), _owned(other):
            pass
    with _owned(folder := parent / secrets.token_hex(8)):
        folder.mkdir()
        yield folder


@contextmanager
def _owned(folder: Path) -> Iterator[None]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, blocking=False, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
