"""Which run a worker takes next."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, func, insert, or_, select, true, update

from shiftproof.store.db.database import Database
from shiftproof.store.db.dataset_table import PRESENT, datasets
from shiftproof.store.db.tables import UNFINISHED, Status, attempts, now, runs
from shiftproof.store.queue.runs import Claim

_CLAIM_LOCK = 0x434C_4149


@dataclass(frozen=True)
class ClaimingWorker:
    worker_id: str | None = None
    # How many images it has of each dataset on its disk; None for all of any.
    datasets: Mapping[str, int] | None = None
    # Another run is on its device.
    crowded: bool = False


ANYONE = ClaimingWorker()


def claim_next(
    database: Database, lease_seconds: float, claimant: ClaimingWorker = ANYONE
) -> Claim | None:
    claiming = update(runs).values(
        status=Status.RUNNING,
        stage="starting",
        attempt=runs.c.attempt + 1,
        lease_expires=database.clock + lease_seconds,
        started_at=now(),
    )
    # In turn, or two workers could each find the other's twin run still queued.
    with database.write_in_turn(_CLAIM_LOCK) as connection:
        for experiment_id in _in_turn(connection, claimant):
            first = (
                select(runs.c.id, runs.c.attempt, runs.c.alone, runs.c.retried)
                .where(runs.c.experiment_id == experiment_id, is_ready(claimant))
                .order_by(runs.c.serial)
                .limit(1)
                .with_for_update(skip_locked=True)
            )
            if (run := connection.execute(first).first()) is None:
                continue
            if run.alone and claimant.crowded:
                return None  # taking another run instead would keep the device full for ever
            connection.execute(claiming.where(runs.c.id == run.id))
            attempt = {"run_id": run.id, "number": run.attempt + 1, "experiment_id": experiment_id}
            connection.execute(insert(attempts).values(**attempt, worker_id=claimant.worker_id))
            return Claim(run.id, run.attempt + 1, run.alone, run.retried)
    return None


def any_ready(database: Database, claimant: ClaimingWorker = ANYONE) -> bool:
    with database.read() as connection:
        return bool(connection.scalar(select(runs.c.serial).where(is_ready(claimant)).limit(1)))


def _in_turn(connection: Connection, claimant: ClaimingWorker) -> list[str]:
    """Order experiments by priority, then by fewest runs going, then by longest wait."""
    waiting = (
        select(
            runs.c.experiment_id,
            func.max(runs.c.priority).label("priority"),
            func.min(runs.c.serial).label("arrival"),
        )
        .where(_suits(claimant))
        .group_by(runs.c.experiment_id)
        .subquery()
    )
    going = select(func.count()).where(
        runs.c.status == Status.RUNNING, runs.c.experiment_id == waiting.c.experiment_id
    )
    served = select(func.max(attempts.c.serial)).where(
        attempts.c.experiment_id == waiting.c.experiment_id
    )
    order = (going.scalar_subquery(), func.coalesce(served.scalar_subquery(), 0), waiting.c.arrival)
    query = select(waiting.c.experiment_id).order_by(waiting.c.priority.desc(), *order)
    return list(connection.scalars(query))


def _suits(claimant: ClaimingWorker) -> ColumnElement[bool]:
    return (runs.c.status == Status.QUEUED) & has_data(claimant)


def has_data(claimant: ClaimingWorker) -> ColumnElement[bool]:
    """Match runs whose whole dataset the worker has, or can fetch."""
    if claimant.datasets is None:
        return true()
    held = claimant.datasets.items()
    return or_(
        # Any worker can fetch these from the artifact store.
        runs.c.dataset.in_(select(datasets.c.name).where(PRESENT)),
        *((runs.c.dataset == name) & (runs.c.images <= size) for name, size in held),
    )


def is_ready(claimant: ClaimingWorker) -> ColumnElement[bool]:
    """Match runs whose children have ended, and whose work no running run is doing."""
    child, other = runs.alias("child"), runs.alias("other")
    waiting = exists().where(child.c.parent_id == runs.c.id, child.c.status.in_(UNFINISHED))
    same_training = (other.c.training_key == runs.c.training_key) & other.c.model_id.is_(None)
    same_work = same_training | (other.c.measuring_key == runs.c.measuring_key)
    shadowed = exists().where(other.c.status == Status.RUNNING, same_work)
    return _suits(claimant) & ~waiting & ~shadowed
