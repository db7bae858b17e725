"""Read and control experiments."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    RowMapping,
    delete,
    exists,
    func,
    select,
    update,
)

from shiftproof.core.text.names import quoted
from shiftproof.store.db.database import Database
from shiftproof.store.db.errors import NotFoundError
from shiftproof.store.db.paging import Rows, fetch_page
from shiftproof.store.db.tables import UNFINISHED, Status, curves, ended, experiments, models, runs
from shiftproof.store.experiments import run_pages
from shiftproof.store.experiments.progress import ExperimentProgress, standing
from shiftproof.store.experiments.run_pages import Row, RunPage, read_page
from shiftproof.store.queue import attempts


@dataclass(frozen=True)
class StoredExperiment:
    id: str
    spec: dict[str, Any]
    created_at: datetime
    # The first page.
    runs: RunPage
    standing: ExperimentProgress

    @property
    def status(self) -> Status:
        return self.standing.status


def run_status(run: Row, children: Sequence[Row]) -> Status:
    """Return a run's status. A sweep has begun when any of its children has."""
    begun = any(child["status"] != Status.QUEUED for child in children)
    return Status.RUNNING if begun and run["status"] == Status.QUEUED else Status(run["status"])


def get(database: Database, experiment_id: str, *, with_runs: bool = True) -> StoredExperiment:
    with database.read() as connection:
        found = _stored(connection, find(connection, experiment_id), with_runs)
    if found is None:
        raise _not_found(experiment_id)
    return found


def newest(
    database: Database,
    limit: int,
    before: int | None,
    *,
    with_runs: bool = True,
    unfinished: bool = False,
) -> tuple[list[StoredExperiment], int | None]:
    """Return a page of experiments. It ends early rather than hold more than a page of runs."""
    query = select(experiments).order_by(experiments.c.serial.desc())
    if before is not None:
        query = query.where(experiments.c.serial < before)
    if unfinished:
        going = (runs.c.experiment_id == experiments.c.id) & runs.c.status.in_(UNFINISHED)
        query = query.where(exists().where(going))
    page: list[StoredExperiment] = []
    with database.read() as connection:
        rows, position = fetch_page(connection, query, limit)
        for row in rows:
            if found := _stored(connection, row, with_runs):
                if page and sum(each.runs.size for each in (*page, found)) > run_pages.PAGE_SIZE:
                    return page, row["serial"] + 1
                page.append(found)
    return page, position


def runs_of(
    database: Database, experiment_id: str, limit: int, after: int | None, status: Status | None
) -> RunPage:
    with database.read() as connection:
        find(connection, experiment_id)
        return read_page(connection, experiment_id, limit, after, status)


def as_posted(database: Database, experiment_id: str) -> dict[str, Any] | None:
    """Return the spec as its user wrote it, if that was kept."""
    with database.read() as connection:
        posted: dict[str, Any] | None = find(connection, experiment_id)["posted"]
    return posted


def progress_of(database: Database, experiment_id: str) -> ExperimentProgress:
    return get(database, experiment_id, with_runs=False).standing


def history(
    database: Database, run_id: str
) -> tuple[RowMapping, Sequence[RowMapping], Sequence[RowMapping]]:
    """Return a run or a draw, its children, and its attempts."""
    with database.read() as connection:
        own = select(runs).where(runs.c.id == run_id)
        row = connection.execute(own).mappings().first() if run_id.isalnum() else None
        if row is None:
            raise NotFoundError(f"There is no run {quoted(run_id)}. Its experiment lists them.")
        children = connection.execute(select(runs).where(runs.c.parent_id == run_id))
        return row, children.mappings().all(), attempts.of_run(connection, run_id)


def cancel(database: Database, experiment_id: str) -> None:
    """Cancel the unfinished runs. A running one loses its lease, so its worker stops it."""
    own = select(runs.c.id).where(runs.c.experiment_id == experiment_id)
    with database.write() as connection:
        _move_runs(connection, experiment_id, UNFINISHED, ended(Status.CANCELLED))
        cancelled = own.where(runs.c.status == Status.CANCELLED)
        attempts.close(connection, cancelled, attempts.Ending.CANCELLED)


def retry(database: Database, experiment_id: str) -> int:
    """Queue the failed runs again, with their failed children, and say how many there were."""
    parent = runs.alias("parent")
    parent_failed = exists().where(
        parent.c.id == runs.c.parent_id, parent.c.status == Status.FAILED
    )
    wanted = runs.c.parent_id.is_(None) | parent_failed
    fresh = {"status": Status.QUEUED, "progress": 0, "crashes": 0, "error": None}
    fresh |= {"finished_at": None, "retried": True}
    with database.write() as connection:
        return _move_runs(connection, experiment_id, [Status.FAILED], fresh, wanted)


def remove(database: Database, experiment_id: str) -> None:
    """Delete an experiment with its runs and rows. Models and evaluations stay for reuse."""
    with database.write() as connection:
        find(connection, experiment_id)
        connection.execute(delete(experiments).where(experiments.c.id == experiment_id))


def _move_runs(
    connection: Connection,
    experiment_id: str,
    statuses: Sequence[Status],
    values: dict[str, Any],
    *conditions: ColumnElement[bool],
) -> int:
    # Listed first, since SQLite would judge each row after changing the ones before it.
    listed = select(runs.c.id).where(runs.c.experiment_id == experiment_id, *conditions)
    chosen = runs.c.id.in_(listed) & runs.c.status.in_(statuses)
    find(connection, experiment_id)
    return connection.execute(update(runs).where(chosen).values(values)).rowcount


def find(connection: Connection, experiment_id: str) -> RowMapping:
    query = select(experiments).where(experiments.c.id == experiment_id)
    # Postgres raises on a NUL, where it should find nothing.
    row = connection.execute(query).mappings().first() if experiment_id.isalnum() else None
    if row is None:
        raise _not_found(experiment_id)
    return row


def _stored(connection: Connection, row: RowMapping, with_runs: bool) -> StoredExperiment | None:
    """Return an experiment with its progress, or None if it was deleted meanwhile."""
    # Before the runs are read, so that an experiment that has ended shows none that has not.
    if (found := standing(connection, row["id"])) is None:
        return None
    first = read_page(connection, row["id"]) if with_runs else RunPage()
    return StoredExperiment(row["id"], row["spec"], row["created_at"], first, found)


def _not_found(experiment_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no experiment {quoted(experiment_id)}. `shiftproof experiments list` and "
        "GET /experiments list them."
    )


def training_curves(
    database: Database, experiment_id: str, limit: int, after: int | None, run_id: str | None = None
) -> Rows:
    """Return one row for each training that has a checkpoint: of all its runs, or of one."""
    child = runs.alias("child")
    borrowed = exists().where(child.c.parent_id == runs.c.id, child.c.model_id == runs.c.model_id)
    curve = func.coalesce(models.c.curve, curves.c.curve)
    query = (
        select(runs, models.c.recipe, models.c.selected_step, curves.c.failure)
        .add_columns(curve.label("curve"))
        .outerjoin(models, models.c.id == runs.c.model_id)
        .outerjoin(curves, curves.c.id == runs.c.curve_id)
        .where(runs.c.experiment_id == experiment_id, runs.c.serial > (after or 0))
        .where(curve.is_not(None), models.c.name.is_(None))
        .where(runs.c.id == run_id if run_id else ~borrowed)
        .order_by(runs.c.serial)
    )
    with database.read() as connection:
        find(connection, experiment_id)
        return fetch_page(connection, query, limit)
