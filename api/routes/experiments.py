"""Post, watch and control experiments."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, Header, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import RowMapping

from shiftproof.api.dependencies import Services, Shared
from shiftproof.api.json_body import JsonRoute
from shiftproof.api.paging import Cursor, Page, Paging
from shiftproof.api.views import DryRun, Experiment, Run
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest
from shiftproof.spec.field_types import Section, Text
from shiftproof.spec.plan import Plan, plan
from shiftproof.spec.schema import Spec
from shiftproof.store.db.tables import Status
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.dry_run import plan_reuse
from shiftproof.store.experiments.forecast import forecast
from shiftproof.store.experiments.submission import check_data, draft, estimators, same_as
from shiftproof.store.models import queries as models
from shiftproof.store.queue import workers

router = APIRouter(prefix="/experiments", tags=["experiments"], route_class=JsonRoute)


class Submission(Section):
    dry_run: bool = Field(False, description="List the runs and what they would reuse; queue none")
    cursor: Cursor | None = Field(None, description="Of a dry run: its `next_runs`")


class Detail(Section):
    runs: bool = Field(True, description="False leaves `runs` empty, which is quick for any grid")


class Listing(Paging, Detail):
    unfinished: bool = Field(False, description="Only those that are queued or running")


class RunsQuery(Paging):
    status: Status | None = None


async def _as_posted(request: Request) -> object:
    return await request.json()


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
    afterwards: BackgroundTasks,
    posted: Annotated[object, Depends(_as_posted)],
    idempotency_key: Annotated[Text | None, Header()] = None,
) -> Response:
    """Queue a spec's runs. Repeating an `Idempotency-Key` returns the first experiment."""
    if options.dry_run:
        return _json(_dry_run(spec, digest(posted), options.cursor, services), 200)
    if options.cursor is not None:
        raise InputError("only a dry run has pages. Add dry_run=true.", field="cursor")
    database, (planned, contents, model) = services.database, _checked(spec, services)
    new = draft(planned, contents, posted, model)
    experiment = _shown(new.store(database, idempotency_key or None), services)
    afterwards.add_task(services.broker.wake, len(new.runs))
    return _json(experiment, 202, Location=f"/experiments/{experiment.id}")


def _checked(spec: Spec, services: Services) -> tuple[Plan, dict[str, Contents], RowMapping | None]:
    model = models.named_by(services.database, spec)
    planned = plan(spec, model, models.start_of(services.database, spec))
    return planned, check_data(services.database, services.settings.data, planned, model), model


def _dry_run(spec: Spec, key: str, cursor: int | None, services: Services) -> DryRun:
    """Return one page. Whoever reads on does not have the whole grid planned again for each."""
    database, page_at = services.database, services.dry_runs.pop(key, None)
    if page_at is None or not cursor:
        planned, contents, model = _checked(spec, services)
        reuse = plan_reuse(database, planned.runs, contents, estimators(planned, contents, model))
        needs, twin = forecast(database, reuse), same_as(database, planned)
        page_at = partial(DryRun.of, planned.spec, reuse, needs, twin)
    page = page_at(cursor or 0)
    if cursor and page.next_runs:
        services.dry_runs.clear()
        services.dry_runs[key] = page_at
    return page


def _json(answer: BaseModel, status: int, **headers: str) -> Response:
    """Encode with pydantic, since FastAPI's own encoder takes seconds over a large grid."""
    return Response(answer.model_dump_json(), status, headers, "application/json")


@router.get("")
def list_experiments(query: Annotated[Listing, Query()], services: Shared) -> Page[Experiment]:
    """List experiments, newest first. A page ends early if its runs would pass 1,000."""
    database = services.database
    stored, position = experiments.newest(
        database, query.limit, query.cursor, with_runs=query.runs, unfinished=query.unfinished
    )
    available = workers.availability(database)
    return Page[Experiment].of([Experiment.of(each, available) for each in stored], position)


@router.get("/{experiment_id}")
def show(experiment_id: str, query: Annotated[Detail, Query()], services: Shared) -> Experiment:
    """Return an experiment's status, progress and first page of runs."""
    return _shown(experiment_id, services, with_runs=query.runs)


@router.get("/{experiment_id}/runs")
def list_runs(
    experiment_id: str, query: Annotated[RunsQuery, Query()], services: Shared
) -> Page[Run]:
    """List its runs in the grid's order. A page ends early if, with draws, it would pass 1,000."""
    wanted = query.limit, query.cursor, query.status
    found = experiments.runs_of(services.database, experiment_id, *wanted)
    return Page[Run].of(Run.all_of(found), found.next)


def _shown(experiment_id: str, services: Services, *, with_runs: bool = True) -> Experiment:
    stored = experiments.get(services.database, experiment_id, with_runs=with_runs)
    return Experiment.of(stored, workers.availability(services.database))


@router.post("/{experiment_id}/cancel")
def cancel(experiment_id: str, services: Shared) -> Experiment:
    """Stop the runs that have not ended. Finished ones keep their results."""
    experiments.cancel(services.database, experiment_id)
    return _shown(experiment_id, services)


@router.post("/{experiment_id}/retry")
def retry(experiment_id: str, services: Shared) -> Experiment:
    """Queue the failed runs again."""
    services.broker.wake(experiments.retry(services.database, experiment_id))
    return _shown(experiment_id, services)


@router.delete("/{experiment_id}", status_code=204)
def delete(experiment_id: str, services: Shared) -> None:
    """Stop it, and remove it with its result rows. No other experiment is affected."""
    experiments.remove(services.database, experiment_id)
