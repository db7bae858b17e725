"""What an experiment has found: its summary, and then its tables, figures and warnings."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator

from shiftproof.api.dependencies import Services, Shared
from shiftproof.api.offloading import Drawn, Offloaded
from shiftproof.api.pages.experiments import standing
from shiftproof.api.pages.pager import PageNumber, Pager
from shiftproof.api.pages.rendering import page
from shiftproof.api.paging import MAX_LIMIT, Paging
from shiftproof.api.routes.distances import DistanceAndGap, list_distances
from shiftproof.api.routes.figures import FigureQuery, draw_figure
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import match
from shiftproof.reporting.figures.experiment_results import Scope, gather
from shiftproof.reporting.figures.registry import FIGURES
from shiftproof.reporting.summary import summarise
from shiftproof.reporting.tables import build_tables, legend, sheets
from shiftproof.spec.kinds.registry import metrics
from shiftproof.store.results import browsing
from shiftproof.store.results.queries import Filters

router = APIRouter(route_class=Offloaded)
_drawing = APIRouter(route_class=Drawn)

Metric = Annotated[str, AfterValidator(lambda name: match("metric", name, list(metrics())))]

_TABLES_A_PAGE = 4


def tables(
    request: Request, services: Services, filters: Filters, number: int, first: float | None = None
) -> dict[str, Any]:
    """Return what tables.html shows. The tables at the ε `first` go before the others."""
    try:
        found, refusal = build_tables(services.database, filters), None
    except InputError as error:
        found, refusal = [], str(error)
    laid_out = sheets(sorted(found, key=lambda each: first is not None and each.epsilon != first))
    pager = Pager(request, number, len(laid_out), _TABLES_A_PAGE, "tables")
    shown = {"sheets": pager.cut(laid_out), "legend": legend(tables=found)}
    return shown | {"pager": pager, "refusal": refusal}


@router.get("/ui/experiments/{experiment_id}")
def show_findings(
    experiment_id: str,
    request: Request,
    services: Shared,
    metric: Metric | None = None,
    number: Annotated[PageNumber, Query(alias="page")] = 1,
) -> Response:
    head, experiment = standing(services, experiment_id), gather(services, experiment_id, Scope())
    summary = summarise(experiment)
    stored = browsing.metrics(services.database, experiment_id)
    measured = [each for each in metrics().values() if each.name in stored]
    # The strongest attack first, so that the first figure seen does not flatter.
    metric = metric or (max(measured, key=lambda each: each.strength).name if measured else "clean")
    filters = Filters(experiment_id=[experiment_id], metric=[metric])
    distances = list_distances(experiment_id, Paging(limit=MAX_LIMIT), services)
    return page(
        request,
        "findings.html",
        **head,
        **tables(request, services, filters, number, summary.radius),
        summary=summary,
        browsing=bool(request.query_params),
        metric=metric,
        metrics=[each.name for each in measured],
        warnings=browsing.warnings(services.database, experiment_id),
        distances=_by_distance(distances.items, metric),
        more_distances=distances.next is not None,
        figures=[kind for kind in FIGURES if kind.has_data(experiment)],
    )


def _by_distance(found: list[DistanceAndGap], metric: str) -> list[list[DistanceAndGap]]:
    """Group by distance, keeping the gaps of the tables' metric where there are any."""
    groups = defaultdict(list)
    for each in found:
        groups[each.dataset, each.distance.setting_id].append(each)
    return [
        [each for each in group if each.robustness and each.robustness.metric == metric]
        or group[:1]
        for group in groups.values()
    ]


@_drawing.get("/ui/experiments/{experiment_id}/figures/{name}")
def show_figure(experiment_id: str, name: str, services: Shared) -> Response:
    """Draw a figure, ignoring the query by which a page makes the browser ask again."""
    return draw_figure(experiment_id, name, FigureQuery(), services)


router.include_router(_drawing)
