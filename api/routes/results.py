"""Query and export result rows, and each image's outcome."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.paging import DEFAULT_LIMIT, MAX_LIMIT, Cursor, Limit, Page
from shiftproof.reporting.exports import EXPORTS, Pages, csv_text
from shiftproof.spec.field_types import choice
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.results import queries as results
from shiftproof.store.results.examples import Example, examples
from shiftproof.store.results.postgres_csv import csv_pages
from shiftproof.store.results.queries import FiltersWithClean, Result


class _OffloadedButForRows(Offloaded):
    def is_heavy(self, request: Request) -> bool:
        return self.path != "/results" or request.query_params.get("format", "json") != "json"


router = APIRouter(tags=["results"], route_class=_OffloadedButForRows)

_FILES: dict[int | str, dict[str, Any]] = {
    200: {"content": {export.media_type: {} for export in EXPORTS.values()}}
}


class ResultsQuery(FiltersWithClean):
    format: Annotated[str, choice("format", ["json", *EXPORTS])] = "json"
    limit: Limit | None = Field(None, description=f"{DEFAULT_LIMIT} for JSON; a file has all rows")
    cursor: Cursor | None = Field(None, description="The `next` of the page before")


@router.get("/results", response_model=Page[Result], responses=_FILES)
def list_results(
    query: Annotated[ResultsQuery, Query()], services: Shared
) -> Page[Result] | Response:
    """List result rows, oldest first. Repeat a filter to allow several values."""
    if query.format == "json":
        page = results.page(services.database, query, query.limit or DEFAULT_LIMIT, query.cursor)
        return Page[Result].of([Result.model_validate(dict(row)) for row in page.rows], page.next)

    if query.limit is None and query.format == "csv" and not services.database.file:
        lines = csv_pages(services.database, query, query.cursor)
        header = csv_text([Result.model_fields]).encode()
        return _download("results", query, chain([header + next(lines)], lines))
    if query.limit is None:
        return _file(
            "results", Result, query, results.every_page(services.database, query, query.cursor)
        )
    page = results.page(services.database, query, query.limit, query.cursor)
    return _file("results", Result, query, [page.rows], page.next)


@router.get("/experiments/{experiment_id}/examples", response_model=Page[Example], responses=_FILES)
def list_examples(
    experiment_id: str, query: Annotated[ResultsQuery, Query()], services: Shared
) -> Page[Example] | Response:
    """List each image's outcome in the evaluations behind the result rows that match."""
    experiments.get(services.database, experiment_id, with_runs=False)
    filters = query.model_copy(update={"experiment_id": [experiment_id]})
    found = examples(services, filters, query.cursor or 0)
    if query.format != "json" and query.limit is None:
        pages = iter(lambda: [row for _, row in islice(found, MAX_LIMIT)], [])
        return _file("examples", Example, query, pages)
    rows = [row for _, row in islice(found, query.limit or DEFAULT_LIMIT)]
    position = next((position for position, _ in found), None)
    if query.format == "json":
        return Page[Example].of(list(map(Example.model_validate, rows)), position)
    return _file("examples", Example, query, [rows], position)


def _file(
    name: str,
    model: type[BaseModel],
    query: ResultsQuery,
    pages: Pages,
    position: int | None = None,
) -> Response:
    first = next(pages := iter(pages), [])  # while a failure can still be an error status
    content = EXPORTS[query.format].write(model, chain([first], pages))
    return _download(name, query, content, position)


def _download(
    name: str, query: ResultsQuery, content: Iterable[bytes], position: int | None = None
) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{query.format}"'}
    if position is not None:
        headers["X-Next-Cursor"] = str(position)
    return StreamingResponse(content, headers=headers, media_type=EXPORTS[query.format].media_type)
