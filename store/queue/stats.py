"""Counts over the whole service, for monitoring."""

from dataclasses import dataclass

from sqlalchemy import func, select

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, attempts, experiments, now, runs
from shiftproof.store.queue.attempts import Ending


@dataclass(frozen=True)
class QueueStats:
    # Draws count as runs here, since each needs a worker.
    runs: dict[str, int]
    attempts: dict[str, int]
    queued_by_dataset: dict[str, int]
    longest_wait: float
    lapsed_leases: int


def queue_stats(database: Database) -> QueueStats:
    queued = runs.c.status == Status.QUEUED
    ended = attempts.c.outcome.is_not(None)
    waiting = experiments.c.id.in_(select(runs.c.experiment_id).where(queued))
    by_status = select(runs.c.status, func.count()).group_by(runs.c.status)
    by_outcome = select(attempts.c.outcome, func.count()).where(ended).group_by(attempts.c.outcome)
    by_dataset = select(runs.c.dataset, func.count()).where(queued).group_by(runs.c.dataset)
    lapsed = (runs.c.status == Status.RUNNING) & (runs.c.lease_expires < database.clock)
    with database.read() as connection:
        counts = [
            {row[0]: row[1] for row in connection.execute(query)}
            for query in (by_status, by_outcome, by_dataset)
        ]
        oldest = connection.scalar(select(func.min(experiments.c.created_at)).where(waiting))
        return QueueStats(
            dict.fromkeys(map(str, Status), 0) | counts[0],
            dict.fromkeys(map(str, Ending), 0) | counts[1],
            counts[2],
            max(0, (now() - oldest).total_seconds()) if oldest else 0,
            connection.scalar(select(func.count()).where(lapsed)) or 0,
        )
