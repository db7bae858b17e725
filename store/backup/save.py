"""Back up a service, while it runs.

It takes no lock and writes nothing to the service, which may be of an earlier release. A file
never changes, but it can be removed. So the files are copied first, and then a snapshot of the
database is saved if every file that it names is in hand. If one has gone, it tries a newer one.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import Connection, select

from shiftproof.core.errors import InputError, ShiftproofError, cure
from shiftproof.store.artifacts import atomic_files
from shiftproof.store.artifacts.ownership import require_mounted
from shiftproof.store.artifacts.references import named_in
from shiftproof.store.artifacts.storage import Artifacts, LostError
from shiftproof.store.backup import rows
from shiftproof.store.backup.manifest import (
    ARTIFACTS,
    DATABASE,
    FORMAT,
    Manifest,
    SavedTable,
    table_file,
)
from shiftproof.store.db import migration
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import checkpoints, now

# Passes the names on, and may show how far it is.
Track = Callable[[list[str]], Iterable[str]]

_SNAPSHOTS = 20
_CHECKPOINT_TRIES = 5
# For its owner and group only: it holds users' images.
_MODE = 0o750


def back_up(
    database: Database, artifacts: Artifacts, folder: Path, track: Track = iter
) -> Manifest:
    """Write a backup into a new or empty folder. One that fails is taken away again."""
    if (revision := _revision(database)) is None:
        check = cure(" Check SHIFTPROOF_HOME and SHIFTPROOF_DATABASE_URL.", compose="")
        raise ShiftproofError(f"There is nothing to back up: the database has no tables.{check}")
    backup = _Backup(database, artifacts, folder, revision)
    names = backup.named_now()
    require_mounted(artifacts, names)
    with _claimed(folder):
        backup.failed = {name for name in track(sorted(names)) if not backup.copy(name)}
        for number in range(_SNAPSHOTS):
            with database.snapshot() as connection:
                if backup.catch_up(connection, first=number == 0):
                    manifest = backup.save(connection)
                    break
        else:
            raise ShiftproofError(
                "Files were removed faster than they could be copied. Back up again once `clean` "
                "or the removals have ended."
            )
        if _revision(database) != revision:
            raise ShiftproofError("The database was migrated during the backup. Back up again.")
        backup.drop_all_but(manifest.files)
        manifest.write(folder)
    return manifest


@dataclass
class _Backup:
    database: Database
    artifacts: Artifacts
    folder: Path
    revision: str
    copied: set[str] = field(default_factory=set)
    # The files that could not be copied at the last try.
    failed: set[str] = field(default_factory=set)
    # By the identity of the work, the checkpoint that was copied.
    checkpoint_files: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tables = rows.saved_tables(self.revision)
        self._lasting = [each for each in self._tables.values() if each.name != checkpoints.name]

    def named_now(self) -> set[str]:
        with self.database.read() as connection:
            return named_in(connection, self._lasting)

    def copy(self, name: str) -> bool:
        """Copy a file into the backup, and return whether it arrived with its checksum."""
        if name not in self.copied:
            with suppress(LostError), atomic_files.written(self.folder / ARTIFACTS / name) as file:
                file.writelines(self.artifacts.stream(name))
                self.copied.add(name)
        return name in self.copied

    def catch_up(self, snapshot: Connection, *, first: bool) -> bool:
        """Copy what the snapshot adds, and say whether the backup has all that can be had."""
        # A checkpoint that has gone is finished work, which the next snapshot has. By then,
        # any other without a copy is of work that saved nothing before this backup began.
        stale = not self._copy_checkpoints(snapshot) and first
        earlier = self.failed
        self.failed = {name for name in named_in(snapshot, self._lasting) if not self.copy(name)}
        # What fails twice and is still named was lost, and not removed.
        lost = self.failed and self.failed & earlier & self.named_now()
        return not stale and self.failed == lost

    def save(self, snapshot: Connection) -> Manifest:
        tables: dict[str, SavedTable] = {}
        files = named_in(snapshot, self._lasting) - self.failed
        for name, table in self._tables.items():
            found: Iterable[rows.Row] = rows.read_rows(snapshot, table)
            if name == checkpoints.name:
                found = [
                    row | {"artifact": self.checkpoint_files[row["id"]]}
                    for row in found
                    if row["id"] in self.checkpoint_files
                ]
                files.update(row["artifact"] for row in found)
            tables[name] = rows.save(found, table, table_file(self.folder, name))
        return Manifest(
            format=FORMAT,
            release=version("shiftproof"),
            revision=self.revision,
            created_at=now(),
            tables=tables,
            files=sorted(files),
            lost=sorted(self.failed),
        )

    def drop_all_but(self, names: list[str]) -> None:
        for name in self.copied.difference(names):
            (self.folder / ARTIFACTS / name).unlink()

    def _copy_checkpoints(self, snapshot: Connection) -> bool:
        if checkpoints.name not in self._tables:
            return True
        works = snapshot.scalars(select(checkpoints.c.id)).all()
        for work in set(works) - self.checkpoint_files.keys():
            self._copy_checkpoint(work)
        return self.checkpoint_files.keys() >= set(works)

    def _copy_checkpoint(self, work: str) -> None:
        """Copy the newest: each replaces the last within seconds, and a run can go on from any."""
        newest = select(checkpoints.c.artifact).where(checkpoints.c.id == work)
        for _ in range(_CHECKPOINT_TRIES):
            with self.database.read() as connection:
                name = connection.scalar(newest)
            if name is None:
                return
            if self.copy(name):
                self.checkpoint_files[work] = name
                return


def _revision(database: Database) -> str | None:
    if database.is_absent:
        return None
    with database.read() as connection:
        return migration.revision_of(connection)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use, and a backup overwrites nothing. Name a new folder.")
    folder.mkdir(_MODE, parents=True, exist_ok=True)
    (folder / DATABASE).mkdir(_MODE)  # of two backups into one folder, the second fails here
    try:
        (folder / ARTIFACTS).mkdir(_MODE)
        yield
    except BaseException:
        for name in (DATABASE, ARTIFACTS):
            shutil.rmtree(folder / name, ignore_errors=True)
        raise
