"""How far an experiment is, by counting in the database: it may have 50,000 runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, func, select

from shiftproof.store.db.tables import UNFINISHED, Status, attempts, runs
from shiftproof.store.experiments import pace
from shiftproof.store.experiments.pace import MEASURING, TRAINING, Cost, Pace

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


def shown_as(status: Status) -> ColumnElement[bool]:
    """Match runs by their shown status. A sweep is running once one of its draws has begun."""
    stored = runs.c.status == status
    if status not in UNFINISHED:
        return stored
    child = runs.alias("child")
    begun = exists().where(child.c.parent_id == runs.c.id, child.c.status != Status.QUEUED)
    searching = (runs.c.status == Status.QUEUED) & begun
    return stored | searching if status == Status.RUNNING else stored & ~begun


def standing(connection: Connection, experiment_id: str) -> ExperimentProgress | None:
    """Return an experiment's progress, or None if it has been deleted."""
    own, left = runs.c.experiment_id == experiment_id, 1 - runs.c.progress
    kinds = (runs.c.parent_id.is_(None).label("cell"), runs.c.status, runs.c.dataset, runs.c.images)
    sums = {
        "size": func.count(),
        "progress": func.sum(runs.c.progress),
        "training": func.sum(TRAINING * left),
        "measuring": func.sum(MEASURING * left),
    }
    query = select(*kinds, *(each.label(name) for name, each in sums.items())).where(own)
    if not (groups := connection.execute(query.group_by(*kinds)).all()):
        return None
    counts = dict.fromkeys(Status, 0)
    for group in groups:
        counts[Status(group.status)] += group.size * group.cell
    if any(not each.cell and each.status != Status.QUEUED for each in groups):
        waiting = own & runs.c.parent_id.is_(None) & (runs.c.status == Status.QUEUED)
        begun = connection.scalar(select(func.count()).where(waiting, shown_as(Status.RUNNING)))
        searching = min(begun or 0, counts[Status.QUEUED])  # a retry may have come in between
        counts[Status.QUEUED] -= searching
        counts[Status.RUNNING] += searching

    status = overall_status([name for name, count in counts.items() if count])
    partial = (*UNFINISHED, Status.CANCELLED)
    done = sum(each.progress if each.status in partial else each.size for each in groups)
    progress = done / sum(each.size for each in groups)
    if status not in UNFINISHED:
        return ExperimentProgress(status, counts, progress, None, [], {})
    going = select(runs, TRAINING, MEASURING).where(own, runs.c.status == Status.RUNNING)
    running = connection.execute(going.order_by(runs.c.serial)).all()
    queued = [each for each in groups if each.status == Status.QUEUED]
    costs = [Cost(each.size - each.progress, each.training, each.measuring) for each in queued]
    seconds = None if status == Status.QUEUED else _left(connection, experiment_id, running, costs)
    return ExperimentProgress(
        status, counts, progress, seconds, running, {each.dataset: each.images for each in queued}
    )


def tallies(connection: Connection, experiment_ids: Collection[str]) -> dict[str, set[Any]]:
    """Return, in one query, a value for each experiment that changes when a run's status does."""
    kinds = runs.c.experiment_id, runs.c.status
    query = select(*kinds, func.count(), func.sum(runs.c.attempt)).group_by(*kinds)
    found = defaultdict(set)
    for row in connection.execute(query.where(runs.c.experiment_id.in_(experiment_ids))):
        found[row.experiment_id].add(tuple(row))
    return found


def _left(
    connection: Connection, experiment_id: str, running: Sequence[Row[Any]], queued: list[Cost]
) -> float | None:
    """Estimate the seconds left, if the workers stay and keep their pace."""
    recent = pace.finished(connection, attempts.c.experiment_id == experiment_id, _RECENT_RUNS)
    timings = [timing for _, timing in recent]
    # Stored models come in stretches of the grid, as when a spec is posted again.
    latest = next((each for each in timings if each.spared or each.cost.training), None)
    spared = latest and latest.spared and all(run.stage != pace.TRAINING_STAGE for run in running)
    overhead = Pace.of(timings).overhead
    timings += [
        pace.projected(run, overhead, bool(spared))
        for run in running
        if run.seconds_left is not None
    ]
    if not timings:
        return None
    found = Pace.of(timings)
    seconds = (replace(found, training=0) if spared else found).seconds
    each = [
        seconds(Cost(1, run.training, run.measuring)) * (1 - run.progress)
        if run.seconds_left is None
        else run.seconds_left
        for run in running
    ]
    return float(max([*each, (sum(each) + sum(map(seconds, queued))) / max(1, len(running))]))
