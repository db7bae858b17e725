"""An experiment's figures and its report."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.paging import Page
from shiftproof.core.errors import InputError
from shiftproof.reporting.figures.experiment_results import Scope, gather
from shiftproof.reporting.figures.registry import FIGURES, MEDIA_TYPES
from shiftproof.reporting.report.page import POLICY, write_report
from shiftproof.spec.field_types import choice
from shiftproof.store.db.errors import NotFoundError

router = APIRouter(tags=["results"])


class Figure(BaseModel):
    name: str
    title: str
    caption: str = Field(description="How to read it; it also serves as alternative text")


class FigureQuery(Scope):
    format: Annotated[str, choice("format", MEDIA_TYPES)] = "svg"


@router.get("/experiments/{experiment_id}/figures")
def list_figures(
    experiment_id: str, scope: Annotated[Scope, Query()], services: Shared
) -> Page[Figure]:
    """List the figures that the experiment has data for."""
    experiment = gather(services, experiment_id, scope)
    found = [Figure.model_validate(vars(kind)) for kind in FIGURES if kind.has_data(experiment)]
    return Page[Figure].of(found, None)


@router.get(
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


@router.get("/experiments/{experiment_id}/report", response_class=HTMLResponse)
def show_report(experiment_id: str, services: Shared) -> HTMLResponse:
    """One self-contained page that answers the four questions from the runs that have succeeded."""
    page = write_report(services, experiment_id)
    headers = {
        "Content-Security-Policy": POLICY,
        # The id is plain, or the experiment would not have been found.
        "Content-Disposition": f'inline; filename="report-{experiment_id}.html"',
    }
    return HTMLResponse(page, headers=headers)
