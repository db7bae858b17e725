"""Create, read and control experiments."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, RowMapping, delete, insert, select, update

from shiftproof.core.catalogue.names import quoted
from shiftproof.core.catalogue.recipes import RunSettings
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.store.database import Database
from shiftproof.store.paging import fetch_page
from shiftproof.store.plan import Plan
from shiftproof.store.tables import Status, ended, experiments, runs

RUN_SETTINGS = TypeAdapter(RunSettings)


class NotFoundError(ShiftproofError):
    def __init__(self, experiment_id: str) -> None:
        super().__init__(
            f"There is no experiment {quoted(experiment_id)}. GET /experiments lists them."
        )


@dataclass(frozen=True)
class StoredExperiment:
    id: str
    spec: dict[str, Any]
    created_at: datetime
    runs: Sequence[RowMapping]

    @property
    def status(self) -> Status:
        return overall_status({Status(run["status"]) for run in self.runs})


def overall_status(statuses: Collection[Status]) -> Status:
    """An experiment ends when all its runs have, and succeeds only if they all did."""
    if len(statuses) == 1:
        return next(iter(statuses))
    if Status.QUEUED in statuses or Status.RUNNING in statuses:
        return Status.RUNNING
    return Status.CANCELLED if Status.CANCELLED in statuses else Status.FAILED


def create(database: Database, plan: Plan, idempotency_key: str | None = None) -> str:
    """Queue the plan's runs. A key that was seen before gives that experiment's id instead."""
    new = {"id": _new_id(), "spec": plan.spec, "idempotency_key": idempotency_key}
    rows = [
        {
            "id": _new_id(),
            "experiment_id": new["id"],
            "settings": RUN_SETTINGS.dump_python(run, mode="json"),
            "priority": plan.spec["priority"],
        }
        for run in plan.runs
    ]
    with database.write() as connection:
        added = database.insert_if_new(experiments).values(new).returning(experiments.c.id)
        if experiment_id := connection.scalar(added):
            connection.execute(insert(runs), rows)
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


def get(database: Database, experiment_id: str) -> StoredExperiment:
    with database.read() as connection:
        found = _with_runs(connection, [_find(connection, experiment_id)])
    if not found:
        raise NotFoundError(experiment_id)
    return found[0]


def newest(
    database: Database, limit: int, before: int | None
) -> tuple[list[StoredExperiment], int | None]:
    query = select(experiments).order_by(experiments.c.serial.desc())
    if before is not None:
        query = query.where(experiments.c.serial < before)
    with database.read() as connection:
        page = fetch_page(connection, query, limit)
        return _with_runs(connection, page.rows), page.next


def cancel(database: Database, experiment_id: str) -> None:
    """A running run loses its lease, so its worker stops it at the next heartbeat."""
    _move_runs(database, experiment_id, [Status.QUEUED, Status.RUNNING], ended(Status.CANCELLED))


def retry(database: Database, experiment_id: str) -> int:
    """Queue the failed runs again, and say how many there were."""
    fresh = {"status": Status.QUEUED, "progress": 0, "crashes": 0, "error": None}
    return _move_runs(database, experiment_id, [Status.FAILED], fresh | {"finished_at": None})


def remove(database: Database, experiment_id: str) -> None:
    """Its runs and result rows go with it. Models and evaluations stay, as others may use them."""
    with database.write() as connection:
        _find(connection, experiment_id)
        connection.execute(delete(experiments).where(experiments.c.id == experiment_id))


def _move_runs(
    database: Database, experiment_id: str, statuses: list[Status], values: dict[str, Any]
) -> int:
    chosen = (runs.c.experiment_id == experiment_id) & runs.c.status.in_(statuses)
    with database.write() as connection:
        _find(connection, experiment_id)
        return connection.execute(update(runs).where(chosen).values(values)).rowcount


def _find(connection: Connection, experiment_id: str) -> RowMapping:
    query = select(experiments).where(experiments.c.id == experiment_id)
    # Postgres raises on a NUL, where it should find nothing.
    row = connection.execute(query).mappings().first() if experiment_id.isalnum() else None
    if row is None:
        raise NotFoundError(experiment_id)
    return row


def _with_runs(connection: Connection, rows: Sequence[RowMapping]) -> list[StoredExperiment]:
    query = select(runs).where(runs.c.experiment_id.in_([row["id"] for row in rows]))
    grouped = defaultdict(list)
    for run in connection.execute(query.order_by(runs.c.serial)).mappings():
        grouped[run["experiment_id"]].append(run)
    return [
        StoredExperiment(row["id"], row["spec"], row["created_at"], grouped[row["id"]])
        for row in rows
        if row["id"] in grouped  # else it was deleted between the two queries
    ]


def _new_id() -> str:
    return secrets.token_hex(8)
