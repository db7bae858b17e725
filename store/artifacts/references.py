"""The artifacts that the database names."""

from collections.abc import Iterable

from sqlalchemy import Connection, Table, select

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.db.dataset_table import datasets

_LOOKS = 2
_NAMES_SHOWN = 10


def named_in(connection: Connection, tables: Iterable[Table] | None = None) -> set[str]:
    """Return every value of a column called `artifact`, by default in today's tables."""
    return {
        name
        for table in tables or datasets.metadata.tables.values()
        if "artifact" in table.c
        for name in connection.scalars(select(table.c.artifact))
        if name  # a refused upload and a removed dataset have none
    }


def named(database: Database) -> set[str]:
    with database.read() as connection:
        return named_in(connection)


def lost(database: Database, artifacts: Artifacts, *, checksums: bool) -> list[str]:
    """Return the files that are named and missing, or with `checksums` also damaged."""
    suspects = named(database)
    if not checksums:
        suspects -= {file.name for file in artifacts.listed()}
    is_sound = artifacts.is_intact if checksums else artifacts.has
    for _ in range(_LOOKS):  # a running service removes files, and may add them again
        if suspects := {name for name in suspects if not is_sound(name)}:
            suspects &= named(database)
    return sorted(suspects)


def loss_notice(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMES_SHOWN]) + ", …" * (len(names) > _NAMES_SHOWN)
    return (
        f"Missing or damaged files: {len(names):,} ({shown}). Add a dataset or an upload again to "
        "mend it. For any file, copy it into the artifact store from `artifacts/` in a backup that "
        "has it."
    )
