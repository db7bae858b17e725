"""An experiment's summary, figures, report and files for a paper."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Drawn, Offloaded
from shiftproof.api.paging import Page
from shiftproof.core.errors import InputError
from shiftproof.reporting.figures.experiment_results import Scope, gather
from shiftproof.reporting.figures.registry import FIGURES, MEDIA_TYPES
from shiftproof.reporting.paper.archive import write_paper
from shiftproof.reporting.report.page import POLICY, write_report
from shiftproof.reporting.summary import ExperimentSummary, summarise
from shiftproof.spec.field_types import choice
from shiftproof.store.db.errors import NotFoundError

router = APIRouter(tags=["results"], route_class=Offloaded)
_drawing = APIRouter(route_class=Drawn)


class Figure(BaseModel):
    name: str
    title: str
    caption: str = Field(description="How to read it; it also serves as alternative text")


class FigureQuery(Scope):
    format: Annotated[str, choice("format", MEDIA_TYPES)] = "svg"


@router.get("/experiments/{experiment_id}/summary")
def show_summary(experiment_id: str, services: Shared) -> ExperimentSummary:
    """Say what the runs that have succeeded show, in a few sentences, with their figures."""
    return summarise(gather(services, experiment_id, Scope()))


@router.get("/experiments/{experiment_id}/figures")
def list_figures(
    experiment_id: str, scope: Annotated[Scope, Query()], services: Shared
) -> Page[Figure]:
    """List the figures that the experiment has data for."""
    experiment = gather(services, experiment_id, scope)
    found = [Figure.model_validate(vars(kind)) for kind in FIGURES if kind.has_data(experiment)]
    return Page[Figure].of(found, None)


@_drawing.get(
    "/experiments/{experiment_id}/figures/{name}",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def draw_figure(
    experiment_id: str,
    name: Annotated[str, Path(examples=FIGURES.names)],
    query: Annotated[FigureQuery, Query()],
    services: Shared,
) -> Response:
    """Draw one figure. With no data to draw, it says what it needs."""
    try:
        kind = FIGURES[name]
    except InputError as error:
        raise NotFoundError(str(error)) from None
    content = kind.draw(gather(services, experiment_id, query), query.format)
    # Both parts of the name are known to be plain by now.
    disposition = f'inline; filename="{experiment_id}-{kind.name}.{query.format}"'
    return Response(content, 200, {"Content-Disposition": disposition}, MEDIA_TYPES[query.format])


@_drawing.get("/experiments/{experiment_id}/report", response_class=HTMLResponse)
def show_report(experiment_id: str, services: Shared) -> HTMLResponse:
    """One self-contained page that has the summary, and all that the runs have found."""
    page = write_report(services, experiment_id)
    headers = {
        "Content-Security-Policy": POLICY,
        # The id is plain, or the experiment would not have been found.
        "Content-Disposition": f'inline; filename="report-{experiment_id}.html"',
    }
    return HTMLResponse(page, headers=headers)


@_drawing.get(
    "/experiments/{experiment_id}/paper",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}}}},
)
def download_paper(experiment_id: str, services: Shared) -> Response:
    """A zip file of LaTeX tables, figures at a column's width, the methods and their BibTeX."""
    content = write_paper(gather(services, experiment_id, Scope()))
    headers = {"Content-Disposition": f'attachment; filename="paper-{experiment_id}.zip"'}
    return Response(content, headers=headers, media_type="application/zip")


router.include_router(_drawing)
