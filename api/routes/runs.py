"""One run or draw: its attempts, their provenance, and its log."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.views import State, state_of
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.queue.attempts import Ending

router = APIRouter(prefix="/runs", tags=["experiments"])


class Attempt(BaseModel):
    number: int
    worker_id: str | None
    started_at: datetime
    finished_at: datetime | None
    outcome: Ending | None
    cause: str | None
    provenance: dict[str, Any] | None = Field(
        description="Host, versions, device, data fingerprint, and each stage's timing"
    )


class RunHistory(State):
    experiment_id: str
    parent_id: str | None = Field(description="For a draw: the run whose sweep it belongs to")
    attempts: list[Attempt]


@router.get("/{run_id}")
def show_run(run_id: str, services: Shared) -> RunHistory:
    """Return a run or a draw, with each attempt and its provenance."""
    row, children, attempts = experiments.history(services.database, run_id)
    return RunHistory(
        **state_of(row, children),
        experiment_id=row["experiment_id"],
        parent_id=row["parent_id"],
        attempts=[Attempt.model_validate(dict(each)) for each in attempts],
    )


@router.get("/{run_id}/log", response_class=PlainTextResponse)
def show_log(run_id: str, services: Shared) -> PlainTextResponse:
    """Return what each attempt printed, the oldest first."""
    _, _, attempts = experiments.history(services.database, run_id)
    parts = (
        f"--- attempt {each['number']}: {each['outcome'] or 'running'}"
        + (f", {each['cause']}" if each["cause"] else "")
        + f"\n{each['log'] or ''}"
        for each in attempts
    )
    return PlainTextResponse("".join(parts), headers={"X-Content-Type-Options": "nosniff"})
