"""Alembic's entry point, for `shiftproof migrate` and for the `alembic` command."""

from alembic import context
from sqlalchemy import Connection

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import metadata
from shiftproof.store.settings import load_settings


def run(connection: Connection) -> None:
    context.configure(connection, target_metadata=metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with Database(load_settings().database_url).write() as opened:
        run(opened)
