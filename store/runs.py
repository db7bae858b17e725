"""A run's life in a worker's hands. Each transition is one conditional UPDATE."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, exists, insert, literal, select, update

from shiftproof.core.catalogue.names import storable
from shiftproof.core.catalogue.recipes import Recipe, RunSettings
from shiftproof.store.database import Database
from shiftproof.store.experiments import RECIPE, RUN_SETTINGS
from shiftproof.store.tables import UNFINISHED, Moment, Status, ended, now, results, runs

MAX_CRASHES = 3
_MAX_ERROR_LENGTH = 4000
_CLAIM_LOCK = 0x434C_4149


class LeaseLostError(Exception):
    """The run has ended, been cancelled or deleted, or gone to another worker."""


@dataclass(frozen=True)
class Claim:
    run_id: str
    attempt: int

    @property
    def holds(self) -> ColumnElement[bool]:
        current = (runs.c.id == self.run_id) & (runs.c.attempt == self.attempt)
        return current & (runs.c.status == Status.RUNNING)


def _ready() -> ColumnElement[bool]:
    """Queued, with its children ended, and with no running run that is doing the same work."""
    child, other = runs.alias("child"), runs.alias("other")
    waiting = exists().where(child.c.parent_id == runs.c.id, child.c.status.in_(UNFINISHED))
    same_training = (other.c.training_key == runs.c.training_key) & other.c.model_id.is_(None)
    same_work = same_training | (other.c.measuring_key == runs.c.measuring_key)
    shadowed = exists().where(other.c.status == Status.RUNNING, same_work)
    return (runs.c.status == Status.QUEUED) & ~waiting & ~shadowed


def claim_next(database: Database, lease_seconds: float) -> Claim | None:
    best = (
        select(runs.c.serial)
        .where(_ready())
        .order_by(runs.c.priority.desc(), runs.c.serial)
        .limit(1)
        .with_for_update(skip_locked=True)
        .scalar_subquery()
    )
    claiming = update(runs).where(runs.c.serial == best)
    claiming = claiming.values(
        status=Status.RUNNING,
        stage="starting",
        attempt=runs.c.attempt + 1,
        lease_expires=database.clock + lease_seconds,
        started_at=now(),
    )
    # In turn, or two workers could each find the other's twin run still queued.
    with database.write_in_turn(_CLAIM_LOCK) as connection:
        row = connection.execute(claiming.returning(runs.c.id, runs.c.attempt)).first()
    return Claim(*row) if row else None


def any_ready(database: Database) -> bool:
    with database.read() as connection:
        return bool(connection.scalar(select(runs.c.serial).where(_ready()).limit(1)))


def assignment(database: Database, claim: Claim) -> tuple[str, RunSettings | Recipe]:
    """The run's experiment and settings. A sweep's child has only a recipe to train."""
    with database.read() as connection:
        row = connection.execute(select(runs).where(claim.holds)).first()
    if row is None:
        raise LeaseLostError
    kind = RUN_SETTINGS if row.parent_id is None else RECIPE
    return row.experiment_id, kind.validate_python(row.settings)


@contextmanager
def fenced(database: Database, claim: Claim, **values: Any) -> Iterator[Connection]:
    """A transaction that sets `values` on the run, and begins only while the claim holds."""
    change = update(runs).where(claim.holds).values(values or {"attempt": claim.attempt})
    with database.write() as connection:
        if not connection.execute(change).rowcount:
            raise LeaseLostError
        yield connection


def note(database: Database, claim: Claim, **values: Any) -> None:
    with fenced(database, claim, **values):
        pass


def renew(database: Database, claim: Claim, lease_seconds: float) -> None:
    """This also saves a lease that has run out, if nobody has taken the run yet."""
    note(database, claim, lease_expires=database.clock + lease_seconds)


def succeed(database: Database, claim: Claim, rows: Sequence[Mapping[str, Any]]) -> None:
    """The rows and the status land together, so a run has one whole set of results or none."""
    with fenced(database, claim, **ended(Status.SUCCEEDED), progress=1, error=None) as connection:
        if rows:
            connection.execute(insert(results), rows)


def fail(database: Database, claim: Claim, cause: str) -> None:
    note(database, claim, **ended(Status.FAILED), error=storable(cause)[:_MAX_ERROR_LENGTH])


def hand_back(database: Database, claim: Claim) -> None:
    """The worker is stopping, which is no fault of the run's."""
    note(database, claim, status=Status.QUEUED, stage=None, lease_expires=None, progress=0)


def crashed(database: Database, claim: Claim, cause: str) -> None:
    note(database, claim, **_after_crash(cause))


def expire_leases(database: Database) -> int:
    lapsed = (runs.c.status == Status.RUNNING) & (runs.c.lease_expires < database.clock)
    values = _after_crash("its worker stopped renewing the lease")
    with database.write() as connection:
        return connection.execute(update(runs).where(lapsed).values(values)).rowcount


def _after_crash(cause: str) -> dict[str, Any]:
    """Back to the queue, or failed if this keeps happening."""
    last = runs.c.crashes + 1 >= MAX_CRASHES
    error = f"The run crashed {MAX_CRASHES} times; the last time, {cause}. See the worker's log."
    return {
        "status": case((last, Status.FAILED.value), else_=Status.QUEUED.value),
        "error": case((last, error)),
        "finished_at": case((last, literal(now(), Moment))),
        "crashes": runs.c.crashes + 1,
        "stage": None,
        "progress": 0,
        "lease_expires": None,
    }
