"""How far an experiment is, by counting in the database: it may have 50,000 runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sqlalchemy import Connection, Row, func, select

from shiftproof.store.db.tables import UNFINISHED, Status, now, runs

_RECENT_RUNS = 50


@dataclass(frozen=True)
class ExperimentProgress:
    status: Status
    # The grid's cells, by status.
    counts: dict[Status, int]
    progress: float
    seconds_left: float | None
    # The runs and draws that a worker has now.
    running: Sequence[Row[Any]]
    # The datasets of its queued runs, with their sizes.
    waiting_for: dict[str, int]


def overall_status(statuses: Collection[Status]) -> Status:
    """Combine the runs' statuses. An experiment succeeds only if they all did."""
    if len(statuses) == 1:
        return next(iter(statuses))
    if Status.QUEUED in statuses or Status.RUNNING in statuses:
        return Status.RUNNING
    return Status.CANCELLED if Status.CANCELLED in statuses else Status.FAILED


def untouched(rows: Sequence[Mapping[str, Any]]) -> ExperimentProgress:
    """Return the progress of an experiment whose runs have just been queued."""
    counts = dict.fromkeys(Status, 0) | {Status.QUEUED: sum(not row["parent_id"] for row in rows)}
    return ExperimentProgress(
        Status.QUEUED, counts, 0, None, [], {row["dataset"]: row["images"] for row in rows}
    )


def standing(connection: Connection, experiment_id: str) -> ExperimentProgress | None:
    """Return an experiment's progress, or None if it has been deleted."""
    own = runs.c.experiment_id == experiment_id
    kinds = (runs.c.parent_id, runs.c.status, runs.c.dataset, runs.c.images)
    sizes = (func.count().label("size"), func.sum(runs.c.progress).label("progress"))
    groups = connection.execute(select(*kinds, *sizes).where(own).group_by(*kinds)).all()
    if not groups:
        return None
    counts = dict.fromkeys(Status, 0)
    for group in groups:
        counts[Status(group.status)] += group.size * (group.parent_id is None)
    if begun := {each.parent_id for each in groups if each.status != Status.QUEUED} - {None}:
        # A sweep waits in the queue while its children train, but to a user it has begun.
        queued_cells = select(runs.c.id).where(own, runs.c.status == Status.QUEUED)
        searching = len(begun.intersection(connection.scalars(queued_cells)))
        counts[Status.QUEUED] -= searching
        counts[Status.RUNNING] += searching

    status = overall_status([name for name, count in counts.items() if count])
    partial = (*UNFINISHED, Status.CANCELLED)
    done = sum(each.progress if each.status in partial else each.size for each in groups)
    progress = done / sum(each.size for each in groups)
    if status not in UNFINISHED:
        return ExperimentProgress(status, counts, progress, None, [], {})
    going = select(runs).where(own, runs.c.status == Status.RUNNING).order_by(runs.c.serial)
    running = connection.execute(going).all()
    queued = [each for each in groups if each.status == Status.QUEUED]
    recent = _recent_seconds(connection, experiment_id)
    left = _seconds_left(running, sum(each.size - each.progress for each in queued), recent)
    return ExperimentProgress(
        status, counts, progress, left, running, {each.dataset: each.images for each in queued}
    )


def _recent_seconds(connection: Connection, experiment_id: str) -> list[float]:
    """Return the durations of recent runs that did all their work in one attempt."""
    whole = (runs.c.status == Status.SUCCEEDED) & (runs.c.attempt == 1)
    settled = runs.c.parent_id.is_not(None) & runs.c.reused
    query = select(runs.c.started_at, runs.c.finished_at)
    query = query.where(runs.c.experiment_id == experiment_id, whole, ~settled)
    latest = connection.execute(query.order_by(runs.c.serial.desc()).limit(_RECENT_RUNS))
    return [max(0, (end - start).total_seconds()) for start, end in latest]


def _seconds_left(running: Sequence[Row[Any]], queued: float, recent: list[float]) -> float | None:
    """Estimate the time left, if the workers stay and the other runs are like those so far."""
    projected = [
        max(0, (now() - run.started_at).total_seconds()) + run.seconds_left
        for run in running
        if run.seconds_left is not None
    ]
    if not (known := recent + projected):
        return None
    typical = fmean(known)
    each = [
        typical * (1 - run.progress) if run.seconds_left is None else run.seconds_left
        for run in running
    ]
    return float(max([*each, (sum(each) + queued * typical) / max(1, len(running))]))
