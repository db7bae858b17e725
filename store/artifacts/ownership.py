"""Which databases use an artifact store. Only a store's sole owner deletes from it.

Each database that writes to a store leaves a mark under `owners/`. Files are named by their
content, so two databases may name one file, and neither can see the other's rows.
"""

import logging
import platform
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Column, Connection, Table, Text, select, text

from shiftproof.core.errors import cure, operator_command
from shiftproof.core.hashing import digest
from shiftproof.store.artifacts.references import named
from shiftproof.store.artifacts.storage import MARK, Artifacts, ArtifactsError
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import metadata
from shiftproof.store.settings import Settings

log = logging.getLogger(__name__)

# One row, with a random id from the migration that made the table.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

_POSTGRES_PLACE = text(
    "SELECT oid, current_schema(), has_function_privilege('pg_control_system()', 'execute') "
    "FROM pg_database WHERE datname = current_database()"
)
_CLUSTER = text("SELECT system_identifier FROM pg_control_system()")


class Owner(NamedTuple):
    key: str
    description: str


# Stands for whoever wrote files to a store that had no marks yet.
_UNKNOWN = Owner("unknown", "whichever database wrote the files that this one does not name")


def open_store(settings: Settings, database: Database) -> Artifacts:
    """Open the artifact store, and mark this database as one of its owners."""
    artifacts = Artifacts(settings.artifacts_url)
    if not artifacts.has(MARK):
        if "artifacts_url" in settings.model_fields_set:
            require_mounted(artifacts, named(database))
        artifacts.mark()
    artifacts.insist_on_mark()
    register(database, artifacts)
    return artifacts


def require_mounted(artifacts: Artifacts, names: set[str]) -> None:
    """Refuse a store that is not mounted, or not the others': every file would seem lost."""
    if names and not artifacts.has(MARK) and names.isdisjoint(f.name for f in artifacts.listed()):
        raise ArtifactsError(
            "SHIFTPROOF_ARTIFACTS_URL has none of this database's files. Mount it, or give every "
            f"process the same one. To start afresh there, put an empty file {MARK} in it."
        )


def register(database: Database, artifacts: Artifacts) -> None:
    """Leave this database's mark. Call it before storing a file that must last."""
    own = _owner(database, artifacts)
    if own.key in (keys := artifacts.owners()):
        return
    # Asked again, since another process of this database may have begun to write meanwhile.
    if not keys and _has_strange_files(database, artifacts) and not artifacts.owners():
        artifacts.add_owner(*_UNKNOWN)
    artifacts.add_owner(*own)


def other_owners(database: Database, artifacts: Artifacts) -> list[str]:
    """Describe the other databases that use the store. It writes nothing."""
    if not (keys := artifacts.owners()):
        return [_UNKNOWN.description] if _has_strange_files(database, artifacts) else []
    others = keys - {_owner(database, artifacts).key}
    return sorted(map(artifacts.describe_owner, others))


def sharing_notice(others: list[str]) -> str:
    database = cure("SHIFTPROOF_DATABASE_URL and ", compose="")
    return (
        f"Files in the artifact store may belong to {', and to '.join(others)}, so none is deleted "
        f"from it. Check {database}SHIFTPROOF_ARTIFACTS_URL. If no other database needs the store, "
        f"`{operator_command('clean --adopt')}` makes it this one's alone."
    )


def adopt(database: Database, artifacts: Artifacts) -> None:
    """Make this database the sole owner."""
    own = _owner(database, artifacts)
    artifacts.add_owner(*own)
    for key in artifacts.owners() - {own.key}:
        artifacts.drop_owner(key)


def release(database: Database, artifacts: Artifacts, names: Iterable[str | None]) -> None:
    """Delete files whose rows have gone, unless another database may name them too."""
    if not (files := set(filter(None, names))):
        return
    if artifacts.owners() - {_owner(database, artifacts).key}:
        log.warning(sharing_notice(other_owners(database, artifacts)))
        return
    for name in files - named(database):  # it may have been added again since
        artifacts.discard(name)


def _has_strange_files(database: Database, artifacts: Artifacts) -> bool:
    found = {file.name for file in artifacts.listed()}
    lasting = {name for name in found if not name.startswith("checkpoints/")}
    return any(not name.endswith(".part") for name in lasting - named(database))


def _owner(database: Database, artifacts: Artifacts) -> Owner:
    """Identify the database by its id and its location, since a copy has the same id."""
    with database.read() as connection:
        own_id = connection.scalar(select(identity.c.id))
        if database.file is None:
            url = database.engine.url
            description = f"the Postgres database {url.database} at {url.host or 'a local socket'}"
            return Owner(digest([own_id, _place_of_postgres(connection)]), description)
    file, host = database.file.resolve(), platform.node()
    # A home that is moved or copied takes its store along, and stays its owner.
    together = artifacts.folder is not None and artifacts.folder.resolve().parent == file.parent
    place = [file.name] if together else [host, str(file)]
    return Owner(digest([own_id, place]), f"the SQLite database {file} on {host}")


def _place_of_postgres(connection: Connection) -> list[object]:
    """Return what locates a Postgres database under any host name, but not after a dump."""
    number, schema, may_ask = connection.execute(_POSTGRES_PLACE).one()
    return [connection.scalar(_CLUSTER) if may_ask else None, number, schema]
