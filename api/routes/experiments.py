"""Post, watch and control experiments."""

from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field

from shiftproof.api.body import JsonRoute
from shiftproof.api.paging import Page, Paging
from shiftproof.api.services import Shared
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import survey
from shiftproof.core.errors import about
from shiftproof.store import experiments
from shiftproof.store.experiments import RUN_SETTINGS, StoredExperiment
from shiftproof.store.fields import Section, Text
from shiftproof.store.plan import plan
from shiftproof.store.spec import Spec
from shiftproof.store.tables import Status

router = APIRouter(prefix="/experiments", tags=["experiments"], route_class=JsonRoute)


class PlannedRun(BaseModel):
    """One cell of the grid. With a `sigma` it is certified, and otherwise attacked."""

    algorithm: str
    backbone: str
    held_out: str
    seed: int
    epsilon: float | None
    sigma: float | None
    smoothing: str | None
    train: dict[str, Any]
    search: dict[str, Any]
    evaluate: dict[str, Any] | None
    certify: dict[str, Any] | None

    @classmethod
    def of(cls, settings: dict[str, Any], **state: Any) -> Self:
        model, measure = settings["model"], settings["measure"]
        sample = {"max_examples": settings["max_examples"]}
        certified = "sigma" in measure
        return cls(
            **_pick(model, "algorithm backbone held_out seed sigma smoothing"),
            epsilon=measure.get("epsilon", model["epsilon"]),
            train=_pick(model, "steps batch_size image_size weights checkpoint_every hparams"),
            search={"selection": model["selection"], "metric": model["selection_metric"]},
            evaluate=None if certified else _pick(measure, "attacks") | sample,
            certify=_pick(measure, "samples alpha radii method") | sample if certified else None,
            **state,
        )


def _pick(values: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: values[name] for name in names.split()}


class RunState(BaseModel):
    id: str
    status: Status
    stage: str | None = Field(description="What it is doing, while it runs")
    progress: float = Field(description="From 0 to 1, over the whole run")
    attempt: int = Field(description="1 on the first try, and 0 before it")
    error: str | None
    model_id: str | None
    reused: bool = Field(description="Nothing was trained: the model was there already")
    started_at: datetime | None
    finished_at: datetime | None


class Run(PlannedRun, RunState):
    pass


class Experiment(BaseModel):
    id: str
    status: Status
    created_at: datetime
    spec: dict[str, Any]
    runs: list[Run]

    @classmethod
    def of(cls, stored: StoredExperiment) -> Self:
        runs = [
            Run.of(run["settings"], **{name: run[name] for name in RunState.model_fields})
            for run in stored.runs
        ]
        return cls(
            id=stored.id,
            status=stored.status,
            created_at=stored.created_at,
            spec=stored.spec,
            runs=runs,
        )


class DryRun(BaseModel):
    spec: dict[str, Any]
    runs: list[PlannedRun]


class Submission(Section):
    dry_run: bool = Field(False, description="Check the spec and list its runs, but queue nothing")


@router.post(
    "",
    status_code=202,
    response_model=None,
    responses={200: {"model": DryRun, "description": "A dry run"}, 202: {"model": Experiment}},
)
def submit(
    spec: Spec,
    options: Annotated[Submission, Query()],
    services: Shared,
    response: Response,
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Experiment | DryRun:
    """Queue a spec's runs. Repeating an `Idempotency-Key` returns the first experiment."""
    planned = plan(spec)
    with about("dataset"):
        survey(DATASETS[spec.dataset], services.settings.data)
    if options.dry_run:
        response.status_code = 200
        runs = [PlannedRun.of(RUN_SETTINGS.dump_python(run, mode="json")) for run in planned.runs]
        return DryRun(spec=planned.spec, runs=runs)
    experiment_id = experiments.create(services.database, planned, idempotency_key or None)
    response.headers["Location"] = f"/experiments/{experiment_id}"
    accepted = show(experiment_id, services)
    services.broker.wake(len(planned.runs))
    return accepted


@router.get("")
def list_experiments(paging: Annotated[Paging, Query()], services: Shared) -> Page[Experiment]:
    """Newest first."""
    stored, position = experiments.newest(services.database, paging.limit, paging.cursor)
    return Page[Experiment].of([Experiment.of(each) for each in stored], position)


@router.get("/{experiment_id}")
def show(experiment_id: str, services: Shared) -> Experiment:
    return Experiment.of(experiments.get(services.database, experiment_id))


@router.post("/{experiment_id}/cancel")
def cancel(experiment_id: str, services: Shared) -> Experiment:
    """Stop the runs that have not ended. Finished ones keep their results."""
    experiments.cancel(services.database, experiment_id)
    return show(experiment_id, services)


@router.post("/{experiment_id}/retry")
def retry(experiment_id: str, services: Shared) -> Experiment:
    """Queue the failed runs again."""
    services.broker.wake(experiments.retry(services.database, experiment_id))
    return show(experiment_id, services)


@router.delete("/{experiment_id}", status_code=204)
def delete(experiment_id: str, services: Shared) -> None:
    """Stop it, and remove it with its result rows. No other experiment is affected."""
    experiments.remove(services.database, experiment_id)
