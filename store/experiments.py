"""Create, read and control experiments."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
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

from shiftproof.core.catalogue.names import quoted
from shiftproof.core.catalogue.recipes import Recipe, RunSettings
from shiftproof.core.catalogue.search import is_sweep, trainings
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.store import attempts, keys
from shiftproof.store.database import Database
from shiftproof.store.feature_models import require_models
from shiftproof.store.paging import fetch_page
from shiftproof.store.plan import MAX_RUNS, Plan
from shiftproof.store.standing import Standing, standing
from shiftproof.store.tables import UNFINISHED, Status, ended, experiments, runs

RUN_SETTINGS = TypeAdapter(RunSettings)
RECIPE = TypeAdapter(Recipe)


class NotFoundError(ShiftproofError):
    pass


@dataclass(frozen=True)
class StoredExperiment:
    id: str
    spec: dict[str, Any]
    created_at: datetime
    # The cells of the grid, and by their ids the children of those that are sweeps.
    runs: Sequence[RowMapping]
    children: Mapping[str, Sequence[RowMapping]]
    standing: Standing

    @property
    def status(self) -> Status:
        return self.standing.status


def run_status(run: RowMapping, children: Sequence[RowMapping]) -> Status:
    """A sweep has begun when any of its children has."""
    begun = any(child["status"] != Status.QUEUED for child in children)
    return Status.RUNNING if begun and run["status"] == Status.QUEUED else Status(run["status"])


def create(
    database: Database,
    plan: Plan,
    idempotency_key: str | None = None,
    images: Mapping[str, int] | None = None,
) -> str:
    """Queue the plan's runs. A key that was seen before gives that experiment's id instead.

    `images` is each dataset's size, which a worker must have.
    """
    require_models(database, plan.runs)
    new = {"id": _new_id(), "spec": plan.spec, "idempotency_key": idempotency_key}
    shared = {"experiment_id": new["id"], "priority": plan.spec["priority"]}
    rows = [shared | row for run in plan.runs for row in rows_of(run)]
    for row in rows:
        row["images"] = (images or {}).get(row["dataset"], 0)
    with database.write() as connection:
        added = database.insert_if_new(experiments).values(new).returning(experiments.c.id)
        if experiment_id := connection.scalar(added):
            database.insert_many(connection, runs, rows)
            return str(experiment_id)
        earlier = connection.execute(
            select(experiments).where(experiments.c.idempotency_key == idempotency_key)
        ).one()
    if earlier.spec != plan.spec:
        raise InputError(
            f"this key was used for another spec, in experiment {earlier.id}. Use a new key.",
            field="Idempotency-Key",
        )
    return str(earlier.id)


def rows_of(run: RunSettings) -> Iterator[dict[str, Any]]:
    run_id = _new_id()
    yield {
        "id": run_id,
        "parent_id": None,
        "dataset": run.model.dataset,
        "settings": RUN_SETTINGS.dump_python(run, mode="json"),
        "training_key": keys.training_key(run.model),
        "measuring_key": keys.measuring_key(run),
    }
    for recipe in trainings(run) if is_sweep(run) else ():
        yield {
            "id": _new_id(),
            "parent_id": run_id,
            "dataset": recipe.dataset,
            "settings": RECIPE.dump_python(recipe, mode="json"),
            "training_key": keys.training_key(recipe),
            "measuring_key": None,
        }


def get(database: Database, experiment_id: str, *, with_runs: bool = True) -> StoredExperiment:
    with database.read() as connection:
        found = _whole(connection, [find(connection, experiment_id)], with_runs)
    if not found:
        raise _not_found(experiment_id)
    return found[0]


def newest(
    database: Database, limit: int, before: int | None, *, with_runs: bool = True
) -> tuple[list[StoredExperiment], int | None]:
    query = select(experiments).order_by(experiments.c.serial.desc())
    if before is not None:
        query = query.where(experiments.c.serial < before)
    with database.read() as connection:
        rows, position = fetch_page(connection, query, limit)
        if with_runs and (fitting := _fitting(connection, rows)) < len(rows):
            rows, position = rows[:fitting], rows[fitting - 1]["serial"]
        return _whole(connection, rows, with_runs), position


def standing_of(database: Database, experiment_id: str) -> Standing:
    return get(database, experiment_id, with_runs=False).standing


def history(
    database: Database, run_id: str
) -> tuple[RowMapping, Sequence[RowMapping], Sequence[RowMapping]]:
    """A run or a draw, its children, and its attempts."""
    with database.read() as connection:
        own = select(runs).where(runs.c.id == run_id)
        row = connection.execute(own).mappings().first() if run_id.isalnum() else None
        if row is None:
            raise NotFoundError(f"There is no run {quoted(run_id)}. Its experiment lists them.")
        children = connection.execute(select(runs).where(runs.c.parent_id == run_id))
        return row, children.mappings().all(), attempts.of_run(connection, run_id)


def cancel(database: Database, experiment_id: str) -> None:
    """A running run loses its lease, so its worker stops it at the next heartbeat."""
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
    """Its runs and result rows go with it. Models and evaluations stay, as others may use them."""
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


def _fitting(connection: Connection, rows: Sequence[RowMapping]) -> int:
    """How many of these experiments, one at least, fit in an answer with their runs."""
    total = 0
    for count, row in enumerate(rows):
        total += (
            connection.scalar(select(func.count()).where(runs.c.experiment_id == row["id"])) or 0
        )
        if count and total > MAX_RUNS:
            return count
    return len(rows)


def _whole(
    connection: Connection, rows: Sequence[RowMapping], with_runs: bool
) -> list[StoredExperiment]:
    # Before the runs are read, so that an experiment that has ended shows none that has not.
    standings = [standing(connection, row["id"]) for row in rows]
    wanted = [row["id"] for row in rows if with_runs]
    query = select(runs).where(runs.c.experiment_id.in_(wanted)).order_by(runs.c.serial)
    cells: dict[str, list[RowMapping]] = defaultdict(list)
    children: dict[str, list[RowMapping]] = defaultdict(list)
    for run in connection.execute(query).mappings().all() if wanted else ():
        parent_id = run["parent_id"]
        (children[parent_id] if parent_id else cells[run["experiment_id"]]).append(run)
    return [
        StoredExperiment(
            row["id"], row["spec"], row["created_at"], cells[row["id"]], children, found
        )
        for row, found in zip(rows, standings, strict=True)
        if found  # else it was deleted meanwhile
    ]


def _not_found(experiment_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no experiment {quoted(experiment_id)}. GET /experiments lists them."
    )


def _new_id() -> str:
    return secrets.token_hex(8)
