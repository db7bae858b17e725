"""Post, watch and control experiments."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import Field

from shiftproof.api.body import JsonRoute
from shiftproof.api.paging import Page, Paging
from shiftproof.api.services import Shared
from shiftproof.api.views import DryRun, Experiment
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents, survey
from shiftproof.core.errors import about
from shiftproof.store import experiments
from shiftproof.store.fields import Section, Text
from shiftproof.store.forecast import forecast
from shiftproof.store.plan import Plan, plan
from shiftproof.store.spec import Spec

router = APIRouter(prefix="/experiments", tags=["experiments"], route_class=JsonRoute)


class Submission(Section):
    dry_run: bool = Field(False, description="List the runs and what they would reuse; queue none")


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
    contents = _surveyed(planned, services.settings.data)
    if options.dry_run:
        response.status_code = 200
        return DryRun.of(planned.spec, forecast(services.database, planned.runs, contents))
    experiment_id = experiments.create(services.database, planned, idempotency_key or None)
    response.headers["Location"] = f"/experiments/{experiment_id}"
    accepted = show(experiment_id, services)
    services.broker.wake(sum(len(run.draws) or 1 for run in accepted.runs))
    return accepted


def _surveyed(planned: Plan, root: Path) -> dict[str, Contents]:
    """Each dataset that the runs need. Raises `InputError` if one cannot be used as they ask."""
    targets = dict.fromkeys((run.model.dataset, run.model.held_out) for run in planned.runs)
    with about("dataset"):
        contents = {name: survey(DATASETS[name], root) for name in dict(targets.keys())}
    with about("held_out"):
        for name, held_out in targets:
            contents[name].holding_out(held_out)
    return contents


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
