"""A run's life in a worker's hands. Each transition is one conditional UPDATE."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, literal, select, update

from shiftproof.core.catalogue.configs import RunSettings, TrainingConfig
from shiftproof.spec.serialization import RUN_SETTINGS, TRAINING_CONFIG
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import IDLE, Moment, Status, ended, now, results, runs
from shiftproof.store.queue import attempts
from shiftproof.store.queue.attempts import Ending
from shiftproof.store.redaction import redact

# With no work saved between them. A long run may lose its host any number of times.
MAX_CRASHES = 5
_MAX_ERROR_LENGTH = 4000
# In the error of a run that failed for want of room.
FULL_DISK = "is full, so the run stopped"


class LeaseLostError(Exception):
    """The run has ended, been cancelled or deleted, or gone to another worker."""


@dataclass(frozen=True)
class Claim:
    run_id: str
    attempt: int
    # It ran out of memory beside another run, and now needs the whole device.
    alone: bool = False
    retried: bool = False

    @property
    def holds(self) -> ColumnElement[bool]:
        current = (runs.c.id == self.run_id) & (runs.c.attempt == self.attempt)
        return current & (runs.c.status == Status.RUNNING)


def assignment(database: Database, claim: Claim) -> tuple[str, RunSettings | TrainingConfig]:
    """Return the run's experiment and settings. A sweep's child has only a recipe to train."""
    with database.read() as connection:
        row = connection.execute(select(runs).where(claim.holds)).first()
    if row is None:
        raise LeaseLostError
    kind = RUN_SETTINGS if row.parent_id is None else TRAINING_CONFIG
    return row.experiment_id, kind.validate_python(row.settings)


@contextmanager
def fenced(database: Database, claim: Claim, **values: Any) -> Iterator[Connection]:
    """Open a transaction that sets `values` on the run, and only while the claim holds."""
    change = update(runs).where(claim.holds).values(values or {"attempt": claim.attempt})
    with database.write() as connection:
        if not connection.execute(change).rowcount:
            raise LeaseLostError
        yield connection


def note(database: Database, claim: Claim, **values: Any) -> None:
    with fenced(database, claim, **values):
        pass


def at_least(share: float) -> ColumnElement[float]:
    """Return SQL for the greater of the stored progress and `share`."""
    return case((runs.c.progress < share, share), else_=runs.c.progress)


def renew(database: Database, claim: Claim, lease_seconds: float) -> None:
    """Extend the lease, even one that has run out, if nobody has taken the run yet."""
    note(database, claim, lease_expires=database.clock + lease_seconds)


def succeed(database: Database, claim: Claim, rows: Sequence[Mapping[str, Any]]) -> None:
    """Commit the rows with the run's success, so it has a whole set of results or none."""
    with fenced(database, claim, **ended(Status.SUCCEEDED), progress=1, error=None) as connection:
        attempts.close(connection, [claim.run_id], Ending.SUCCEEDED)
        if rows:
            database.insert_many(connection, results, rows)


def fail(database: Database, claim: Claim, cause: str) -> None:
    cause = _short(cause)
    _end(database, claim, Ending.FAILED, cause, ended(Status.FAILED) | {"error": cause})


def requeue(database: Database, claim: Claim, cause: str, *, alone: bool = False) -> None:
    """Hand the run back to the queue, without counting that against it."""
    values = IDLE | {"status": Status.QUEUED, "alone": alone or claim.alone}
    _end(database, claim, Ending.HANDED_BACK, _short(cause), values)


def crashed(database: Database, claim: Claim, cause: str) -> None:
    _end(database, claim, Ending.CRASHED, _short(cause), _after_crash(_short(cause)))


def expire_leases(database: Database) -> int:
    lapsed = (runs.c.status == Status.RUNNING) & (runs.c.lease_expires < database.clock)
    # A row that a frozen process has locked must not hold up the others.
    free = select(runs.c.serial).where(lapsed).with_for_update(skip_locked=True)
    cause = "its worker stopped renewing the lease"
    expiry = update(runs).where(runs.c.serial.in_(free)).values(_after_crash(cause))
    with database.write() as connection:
        expired = connection.scalars(expiry.returning(runs.c.id)).all()
        attempts.close(connection, expired, Ending.CRASHED, cause)
    return len(expired)


def _end(
    database: Database, claim: Claim, ending: Ending, cause: str, values: dict[str, Any]
) -> None:
    with fenced(database, claim, **values) as connection:
        attempts.close(connection, [claim.run_id], ending, cause)


def _short(cause: str) -> str:
    return redact(cause)[:_MAX_ERROR_LENGTH]


def _after_crash(cause: str) -> dict[str, Any]:
    """Return the columns that queue a crashed run again, or fail it if this keeps happening."""
    last = runs.c.crashes + 1 >= MAX_CRASHES
    error = (
        literal(f"The run crashed {MAX_CRASHES} times in a row; the last time, {cause}. See /runs/")
        + runs.c.id
        + "/log."
    )
    return IDLE | {
        "status": case((last, Status.FAILED.value), else_=Status.QUEUED.value),
        "error": case((last, error)),
        "finished_at": case((last, literal(now(), Moment))),
        "crashes": runs.c.crashes + 1,
    }
