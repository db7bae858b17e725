"""The work that is left, as one worker sees it."""

from typing import NamedTuple

from sqlalchemy import exists, select

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Readiness, Status, models, runs
from shiftproof.store.queue.claims import ClaimingWorker, has_data, is_ready


class Backlog(NamedTuple):
    # It could start a run now, or an upload awaits the end of its check.
    ready: bool
    # Some run that it could do is queued, if only behind another run.
    queued: bool
    # When the lease ends of each running run that it could take over.
    leases: dict[str, float]
    # The datasets of the queued runs that it cannot do.
    lacking: list[str]


def backlog(database: Database, claimant: ClaimingWorker) -> Backlog:
    queued, held = runs.c.status == Status.QUEUED, has_data(claimant)
    checking = exists().where(models.c.status == Readiness.CHECKING)
    running = select(runs.c.id, runs.c.lease_expires).where(runs.c.status == Status.RUNNING, held)
    lacking = select(runs.c.dataset).where(queued, ~held).distinct().order_by(runs.c.dataset)
    # In one state, or a run that went back to the queue meanwhile could be missed.
    with database.snapshot() as connection:
        return Backlog(
            ready=bool(connection.scalar(select(exists().where(is_ready(claimant)) | checking))),
            queued=bool(connection.scalar(select(exists().where(queued, held)))),
            leases={row.id: row.lease_expires for row in connection.execute(running)},
            lacking=list(connection.scalars(lacking)),
        )
