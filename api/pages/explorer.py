"""The results explorer. Its address holds the filters of /results, and nothing else is kept."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.pages.findings import tables
from shiftproof.api.pages.pager import PageNumber
from shiftproof.api.pages.rendering import page
from shiftproof.api.paging import Cursor
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.text.numbers import as_typed
from shiftproof.reporting.tables.labels import differences
from shiftproof.spec.kinds.registry import metrics
from shiftproof.spec.titles import title
from shiftproof.store.db.database import Database
from shiftproof.store.results import browsing, table_data
from shiftproof.store.results import queries as results
from shiftproof.store.results.queries import Filters, FiltersWithClean

router = APIRouter(route_class=Offloaded)

_ROWS_A_PAGE = 50
_MOST_VALUES = 100
_NEWEST_EXPERIMENTS = 30
# The filters whose stored values are offered. The others show only when the address has them.
_OFFERED = (
    *("dataset", "algorithm", "metric", "held_out", "environment", "backbone", "seed"),
    *("epsilon", "norm", "train_epsilon", "sigma", "smoothing", "radius", "selection", "origin"),
    *("protocol", "corruption", "severity"),
)
_TITLES = {
    "experiment_id": "Experiment",
    "epsilon": "Attack ε",
    "train_epsilon": "Training ε",
    "sigma": "Noise σ",
}


class ExplorerQuery(FiltersWithClean):
    with_clean: bool = True
    view: Literal["rows", "tables"] = "rows"
    cursor: Cursor | None = None
    page: PageNumber = 1


class Option(NamedTuple):
    value: str
    label: str
    chosen: bool


@router.get("/ui/results")
def explore(
    query: Annotated[ExplorerQuery, Query()], request: Request, services: Shared
) -> Response:
    typed = {name: request.query_params.getlist(name) for name in Filters.model_fields}
    facets = _facets(services.database, typed)
    if query.view == "tables":
        shown = tables(request, services, query, query.page)
    else:
        shown = results.page(services.database, query, _ROWS_A_PAGE, query.cursor)._asdict()
        shown["differences"] = _differences(services.database, shown["rows"])
    filters = [(name, value) for name, values in typed.items() for value in values]
    return page(
        request,
        "explorer.html",
        **shown,
        query=query,
        facets=facets,
        titles={name: _TITLES.get(name, name.replace("_", " ").capitalize()) for name in facets},
        filters=filters,
        shares={each.name for each in metrics().values() if each.percent},
        link=lambda path, **more: f"{path}?{urlencode([*filters, *more.items()])}".rstrip("?"),
        # So that a file holds what the page does.
        of_files={"with_clean": "true"} if query.epsilon else {},
    )


def _differences(database: Database, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    own = {name: sorted({row[name] for row in rows}) for name in ("setting_id", "run_id")}
    return differences(table_data.gather(database, Filters(**own))) if rows else {}


def _facets(database: Database, typed: Mapping[str, list[str]]) -> dict[str, list[Option]]:
    specs = browsing.specs(database, typed["experiment_id"], _NEWEST_EXPERIMENTS)
    titles = {key: title(spec) for key, spec in specs.items()}
    uses = Counter(titles.values())
    labels: dict[str, Mapping[Any, str]] = {
        "experiment_id": {
            key: text + f" ({key[:8]})" * (uses[text] > 1) for key, text in titles.items()
        },
        "role": {role: role for role in ("target", "source")},
    }
    orders = {"metric": list(metrics(None)), "algorithm": ALGORITHMS.names}
    for name, values in browsing.values(database, _OFFERED, _MOST_VALUES).items():
        order = {value: at for at, value in enumerate(orders.get(name, ()))}
        ordered = sorted(values, key=lambda value: order.get(value, len(order)))
        labels[name] = {value: _label(name, value) for value in ordered if value != ""}
    return {
        name: _options(name, labels.get(name, {}), typed[name])
        for name in dict.fromkeys([*labels, *typed])
        if labels.get(name) or typed[name]
    }


def _label(name: str, value: Any) -> str:
    if name.endswith("epsilon"):
        return as_typed(value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _options(name: str, labels: Mapping[Any, str], typed: Sequence[str]) -> list[Option]:
    """Return a filter's options, with the typed values ticked, even unknown ones."""
    chosen, unmatched = set(), []
    for text in dict.fromkeys(typed):
        meant = labels.keys() & getattr(Filters.model_validate({name: [text]}), name)
        chosen |= meant
        if not meant:
            unmatched.append(Option(text, text, True))
    known = [Option(str(value), label, value in chosen) for value, label in labels.items()]
    return known + unmatched
