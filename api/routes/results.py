"""Query and export result rows."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page
from shiftproof.reporting.exports import EXPORTS
from shiftproof.spec.field_types import choice
from shiftproof.store.results import queries as results
from shiftproof.store.results.queries import Filters, Result

router = APIRouter(tags=["results"])


class ResultsQuery(Filters):
    format: Annotated[str, choice("format", ["json", *EXPORTS])] = "json"
    limit: Limit | None = Field(None, description=f"{DEFAULT_LIMIT} for JSON; a file has all rows")
    cursor: Cursor | None = Field(None, description="The `next` of the page before")


@router.get(
    "/results",
    response_model=Page[Result],
    responses={200: {"content": {export.media_type: {} for export in EXPORTS.values()}}},
)
def list_results(
    query: Annotated[ResultsQuery, Query()], services: Shared
) -> Page[Result] | Response:
    """List result rows, oldest first. Repeat a filter to allow several values."""
    if query.format == "json":
        page = results.page(services.database, query, query.limit or DEFAULT_LIMIT, query.cursor)
        return Page[Result].of([Result.model_validate(dict(row)) for row in page.rows], page.next)

    headers = {"Content-Disposition": f'attachment; filename="results.{query.format}"'}
    if query.limit is None:
        pages = results.every_page(services.database, query, query.cursor)
    else:
        page = results.page(services.database, query, query.limit, query.cursor)
        pages = iter([page.rows])
        if page.next is not None:
            headers["X-Next-Cursor"] = str(page.next)
    first = next(pages)  # while a failure can still be an error status
    export = EXPORTS[query.format]
    return StreamingResponse(
        export.write(chain([first], pages)), headers=headers, media_type=export.media_type
    )
