"""Work that any run may reuse: trained models, their evaluations, and checkpoints of both."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import RowMapping, Table, delete, select, update

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Readiness, checkpoints, curves, models, now
from shiftproof.store.queue.runs import Claim, fenced


def find(database: Database, table: Table, identity: str) -> RowMapping | None:
    with database.read() as connection:
        return connection.execute(select(table).where(table.c.id == identity)).mappings().first()


def keep(database: Database, claim: Claim, table: Table, row: Mapping[str, Any]) -> RowMapping:
    """Store the row, unless another run was first. Either way, return the one that counts."""
    with fenced(database, claim, crashes=0) as connection:
        if table is models:  # a discarded model gets its weights back
            discarded = (models.c.id == row["id"]) & (models.c.status == Readiness.DISCARDED)
            revived = {**row, "status": Readiness.READY, "created_at": now()}
            connection.execute(update(models).where(discarded).values(revived))
        connection.execute(database.insert_if_new(table).values(row))
        return connection.execute(select(table).where(table.c.id == row["id"])).mappings().one()


def move_checkpoint(
    database: Database, claim: Claim, identity: str, artifact: str | None
) -> str | None:
    """Point the work's checkpoint at a file, or at none. Returns the file that this frees."""
    row = {"id": identity, "run_id": claim.run_id, "artifact": artifact, "saved_at": now()}
    dropping = delete(checkpoints).where(checkpoints.c.id == identity)
    with fenced(database, claim, **({"crashes": 0} if artifact else {})) as connection:
        before = connection.scalar(dropping.returning(checkpoints.c.artifact))
        if artifact:
            connection.execute(database.upsert(checkpoints, row))
    return None if before == artifact else before


def show_curve(database: Database, claim: Claim, row: Mapping[str, Any]) -> None:
    """Store an unfinished training's curve as the run's."""
    with fenced(database, claim, curve_id=row["id"]) as connection:
        connection.execute(database.upsert(curves, dict(row)))


def drop_curve(database: Database, claim: Claim, identity: str) -> None:
    with fenced(database, claim, curve_id=None) as connection:
        connection.execute(delete(curves).where(curves.c.id == identity))
