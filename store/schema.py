"""Bring a database to this release's schema, or refuse one that is not."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.database import Database

_MIGRATION_LOCK = 0x5348_4946


def migrate(database: Database) -> None:
    with database.write_in_turn(_MIGRATION_LOCK) as connection:  # hosts may start together
        _known_revision(connection)
        config = _config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def require_current(database: Database) -> None:
    with database.read() as connection:
        if _known_revision(connection) != _revisions()[0]:
            raise ShiftproofError(
                "The database's schema is missing or out of date. Run `shiftproof migrate`."
            )


def _known_revision(connection: Connection) -> str | None:
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in _revisions():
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
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]
