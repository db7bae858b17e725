"""Restore a backup: check it, put its files in the store, and load it in one transaction."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, Table, delete, insert, literal, select, text, update
from sqlalchemy.schema import DropTable

from shiftproof.core.errors import InputError, ShiftproofError, cure
from shiftproof.core.hashing import digest_file
from shiftproof.store.artifacts import ownership
from shiftproof.store.artifacts.ownership import identity
from shiftproof.store.artifacts.storage import Artifacts, hash_in
from shiftproof.store.backup import rows
from shiftproof.store.backup.manifest import ARTIFACTS, Manifest, table_file
from shiftproof.store.backup.save import Track
from shiftproof.store.db import migration as schema
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import tokens, workers


@dataclass(frozen=True)
class Restorer:
    database: Database
    artifacts: Artifacts
    # Drop the experiments, models and datasets that the database has.
    replace: bool = False
    # Bring it to this release's schema.
    migrate: bool = True
    # Go on without the files that are missing or damaged in the backup.
    skip_damaged: bool = False
    track: Track = iter

    def restore(self, folder: Path) -> tuple[Manifest, list[str]]:
        """Restore a backup. Return its manifest, and the files that it and the store lack."""
        manifest = Manifest.read(folder)
        if not self.database.is_absent:
            with self.database.read() as connection:
                self._require_free(connection, _present_tables(connection))
        _require_sound_tables(folder, manifest)
        damaged = self._put_files(folder, manifest.files, insist=not self.skip_damaged)
        self.artifacts.mark()
        with schema.migrating(self.database) as connection:
            self._load(connection, folder, manifest)
        if self.migrate:
            ownership.register(self.database, self.artifacts)
        # Until now, another owner of the store was free to delete them.
        stored = {file.name for file in self.artifacts.listed()}
        gone = sorted(set(manifest.files) - stored - set(damaged))
        damaged += self._put_files(folder, gone, insist=False)
        lost = [name for name in manifest.lost if not self.artifacts.is_intact(name)]
        return manifest, sorted(lost + damaged)

    def _put_files(self, folder: Path, names: list[str], *, insist: bool) -> list[str]:
        """Copy those that the store lacks, and return those that the backup lacks too."""
        sound: list[str] = []
        damaged: list[str] = []
        for name in self.track(names):
            if not self.artifacts.is_intact(name):
                is_sound = _has_digest(folder / ARTIFACTS / name, hash_in(name))
                (sound if is_sound else damaged).append(name)
        if damaged and insist:
            raise InputError(
                f"Files of the backup are missing or damaged: {len(damaged):,}, such as "
                f"{folder / ARTIFACTS / damaged[0]}. Nothing was restored. Use another copy, or "
                "pass --skip-damaged to restore the rest."
            )
        for name in self.track(sound):
            self.artifacts.put_as(name, folder / ARTIFACTS / name)
        return damaged

    def _require_free(self, connection: Connection, present: Mapping[str, Table]) -> None:
        at_work = select(workers.c.host).where(workers.c.due >= self.database.clock).limit(1)
        if workers.name in present and (host := connection.scalar(at_work)):
            stop = cure("Stop the service", compose="Run `docker compose stop api worker`")
            raise ShiftproofError(
                f"A worker on {host} is using the database. Nothing was restored. {stop} "
                "first. A worker that was killed counts until its lease has lapsed."
            )
        if self.replace:
            return
        used = [
            name
            for name, table in present.items()
            if name not in (*rows.LEFT_OUT, tokens.name)
            and connection.scalar(select(literal(1)).select_from(table).limit(1))
        ]
        if used:
            other = "Name another with SHIFTPROOF_HOME or SHIFTPROOF_DATABASE_URL, or pass"
            raise ShiftproofError(
                f"The database is not empty: it has {', '.join(used)}. Nothing was restored. "
                f"{cure(other, compose='Pass')} --replace to drop what it has."
            )

    def _load(self, connection: Connection, folder: Path, manifest: Manifest) -> None:
        present = _present_tables(connection)
        if present and self.database.file is None:  # nothing may arrive between check and drop
            connection.execute(text(f"LOCK TABLE {', '.join(present)}"))
        self._require_free(connection, present)
        own_id = connection.scalar(select(identity.c.id)) if identity.name in present else None
        own_tokens = (
            list(rows.read_rows(connection, present["tokens"])) if "tokens" in present else []
        )
        for table in reversed(present.values()):
            connection.execute(DropTable(table))
        connection.execute(text(f"DROP TABLE IF EXISTS {schema.VERSION_TABLE}"))

        schema.upgrade(connection, manifest.revision)
        for name, table in rows.saved_tables(manifest.revision).items():
            rows.load(connection, table, manifest.tables[name].columns, table_file(folder, name))
        if self.migrate:
            schema.upgrade(connection)

        restored = _present_tables(connection)
        if own_id and identity.name in restored:  # so that it stays its store's owner
            connection.execute(update(identity).values(id=own_id))
        if tokens.name in restored:
            _keep_tokens(connection, own_tokens)


def _keep_tokens(connection: Connection, own: list[rows.Row]) -> None:
    """Keep the tokens that the database has made or revoked since the backup."""
    for row in own:
        same = tokens.c.hash == row["hash"]
        revoked_at = connection.scalar(delete(tokens).where(same).returning(tokens.c.revoked_at))
        connection.execute(insert(tokens), row | {"revoked_at": row["revoked_at"] or revoked_at})


def _present_tables(connection: Connection) -> dict[str, Table]:
    revision = schema.revision_of(connection)
    return {table.name: table for table in schema.tables_at(revision)} if revision else {}


def _require_sound_tables(folder: Path, manifest: Manifest) -> None:
    for name in rows.saved_tables(manifest.revision):
        path, saved = table_file(folder, name), manifest.tables.get(name)
        if saved is None or not _has_digest(path, saved.digest):
            raise InputError(
                f"{path} is missing or damaged. Nothing was restored. Use another copy."
            )


def _has_digest(path: Path, expected: str) -> bool:
    return path.is_file() and digest_file(path) == expected
