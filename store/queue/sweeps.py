"""A sweep's children: the trainings, run in parallel, from which their parent chooses."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import func, select, update

from shiftproof.core.catalogue.configs import TrainingConfig
from shiftproof.spec.serialization import TRAINING_CONFIG
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, ended, now, runs
from shiftproof.store.queue.runs import Claim, fenced


class Child(NamedTuple):
    id: str
    recipe: TrainingConfig
    status: Status
    attempt: int
    error: str | None
    reused: bool
    # It failed, and not by diverging: another try might succeed.
    lost: bool


def children(database: Database, claim: Claim) -> list[Child]:
    """Return the children of the claimed run or, if that is a child, of its parent."""
    own = runs.alias("own")
    parent = select(func.coalesce(own.c.parent_id, own.c.id)).where(own.c.id == claim.run_id)
    query = select(runs).where(runs.c.parent_id == parent.scalar_subquery()).order_by(runs.c.serial)
    with database.read() as connection:
        rows = connection.execute(query).all()
    return [
        Child(
            *(
                row.id,
                TRAINING_CONFIG.validate_python(row.settings),
                row.status,
                row.attempt,
                row.error,
            ),
            reused=row.reused,
            lost=row.status == Status.FAILED and row.curve_id is None,
        )
        for row in rows
    ]


def settle(database: Database, claim: Claim, found: Mapping[str, Mapping[str, Any]]) -> None:
    """End the queued children whose training is stored, so that none needs a process."""
    with fenced(database, claim) as connection:
        for run_id, values in found.items():
            # Waiting for a row while holding this run's could deadlock with a cancellation.
            free = select(runs.c.serial).where(runs.c.id == run_id, runs.c.status == Status.QUEUED)
            chosen = runs.c.serial == free.with_for_update(skip_locked=True).scalar_subquery()
            state = ended(Status.FAILED if values["error"] else Status.SUCCEEDED)
            state |= {"started_at": now(), "attempt": runs.c.attempt + 1, "progress": 1}
            connection.execute(update(runs).where(chosen).values(**state, **values, reused=True))
