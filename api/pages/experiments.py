"""The list of experiments, and the head that every page of one experiment has."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from shiftproof.api.dependencies import Services, Shared
from shiftproof.api.pages.rendering import page
from shiftproof.api.paging import Cursor
from shiftproof.api.routes.experiments import Listing, list_experiments
from shiftproof.api.views import Experiment
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.queue import workers

router = APIRouter()

_PAGE_SIZE = 20


def standing(services: Services, experiment_id: str) -> dict[str, Any]:
    """Return what standing.html shows, reading only the runs that a worker has."""
    stored = experiments.get(services.database, experiment_id, with_runs=False)
    available = workers.availability(services.database)
    return {
        "experiment": Experiment.of(stored, available),
        "running": stored.standing.running,
        "silent_runs": available.silent_runs,
    }


@router.get("/")
def show_experiments(
    request: Request, services: Shared, cursor: Annotated[Cursor | None, Query()] = None
) -> Response:
    query = Listing.model_construct(limit=_PAGE_SIZE, cursor=cursor, runs=False, unfinished=False)
    found = list_experiments(query, services)
    return page(
        request, "experiments.html", experiments=found.items, cursor=cursor, older=found.next
    )


@router.get("/ui/experiments/{experiment_id}/standing")
def show_standing(experiment_id: str, request: Request, services: Shared) -> Response:
    return page(request, "standing.html", **standing(services, experiment_id))


@router.get("/ui/experiments/{experiment_id}/spec")
def show_spec(experiment_id: str, request: Request, services: Shared) -> Response:
    return page(request, "spec.html", **standing(services, experiment_id))
