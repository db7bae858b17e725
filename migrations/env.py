"""Alembic's entry point, for `shiftproof migrate` and for the `alembic` command."""

from alembic import context
from sqlalchemy import Connection

from shiftproof.store.database import Database
from shiftproof.store.datasets import datasets
from shiftproof.store.settings import load_settings


def run(connection: Connection) -> None:
    # Every table shares it, and that module is the last to add one.
    context.configure(connection, target_metadata=datasets.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with Database(load_settings().database_url).write() as opened:
        run(opened)
