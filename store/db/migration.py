"""Bring a database to this release's schema, or refuse one that is not."""

from contextlib import AbstractContextManager
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, MetaData, NullPool, Table, create_engine

from shiftproof.core.errors import ShiftproofError, cure
from shiftproof.store.db.database import Database

VERSION_TABLE = "alembic_version"
_MIGRATION_LOCK = 0x5348_4946


def migrate(database: Database) -> None:
    with migrating(database) as connection:
        upgrade(connection)


def migrating(database: Database) -> AbstractContextManager[Connection]:
    """Open a transaction that may change the schema. Hosts that start together take turns."""
    return database.write_in_turn(_MIGRATION_LOCK)


def upgrade(connection: Connection, revision: str = "head") -> None:
    revision_of(connection)
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


@cache
def tables_at(revision: str) -> list[Table]:
    """The tables of any schema that this release knows, each after those that it refers to."""
    engine, found = create_engine("sqlite://", poolclass=NullPool), MetaData()
    with engine.begin() as connection:
        upgrade(connection, revision)
        found.reflect(connection)
    return [table for table in found.sorted_tables if table.name != VERSION_TABLE]


def is_known(revision: str) -> bool:
    return revision in _revisions()


def require_current(database: Database) -> None:
    with database.read() as connection:
        if revision_of(connection) != _revisions()[0]:
            mend = cure("shiftproof migrate", compose="docker compose run --build --rm migrate")
            raise ShiftproofError(f"The database's schema is missing or out of date. Run `{mend}`.")


def revision_of(connection: Connection) -> str | None:
    """Return the schema's revision, or None with no tables. Raises if it is a later release's."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and not is_known(revision):
        raise ShiftproofError(
            f"The database has schema {revision}, from a later release. Upgrade shiftproof."
        )
    return revision


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "shiftproof.migrations:.")
    return config


@cache
def _revisions() -> list[str]:
    """Return this release's revisions, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]
