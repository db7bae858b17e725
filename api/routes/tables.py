"""Tables of algorithm by held-out domain."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import Field

from shiftproof.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, Paging
from shiftproof.api.reports.tables import Table, build_tables
from shiftproof.api.reports.tables.flat import flat
from shiftproof.api.reports.tables.latex import latex
from shiftproof.api.reports.tables.markdown import markdown
from shiftproof.api.reports.tables.sheets import SPREADS
from shiftproof.api.services import Shared
from shiftproof.store.fields import choice
from shiftproof.store.results import Filters

router = APIRouter(tags=["results"])


class _File(NamedTuple):
    media_type: str
    suffix: str
    write: Callable[[Sequence[Table], str], str]


_FILES = {
    "csv": _File("text/csv", "csv", lambda tables, _: flat(tables)),
    "markdown": _File("text/markdown", "md", markdown),
    "latex": _File("application/x-latex", "tex", latex),
}


class TablesQuery(Filters):
    format: Annotated[str, choice("format", ["json", *_FILES])] = "json"
    spread: Annotated[str, choice("spread", list(SPREADS))] = Field(
        "std", description="The ± of Markdown and LaTeX; JSON and CSV have all three"
    )
    limit: Limit | None = Field(None, description=f"{DEFAULT_LIMIT} for JSON; a file has them all")
    cursor: Cursor | None = Field(None, description="The `next` of the page before")


@router.get(
    "/tables",
    response_model=Page[Table],
    responses={200: {"content": {file.media_type: {} for file in _FILES.values()}}},
)
def list_tables(query: Annotated[TablesQuery, Query()], services: Shared) -> Page[Table] | Response:
    """One for each dataset, origin, backbone, selection, protocol and thing measured."""
    tables = build_tables(services.database, query)
    limit = query.limit or (DEFAULT_LIMIT if query.format == "json" else len(tables))
    page = Page[Table].cut_from(tables, Paging.model_construct(limit=limit, cursor=query.cursor))
    if query.format == "json":
        return page
    file = _FILES[query.format]
    headers = {"Content-Disposition": f'attachment; filename="tables.{file.suffix}"'}
    if page.next is not None:
        headers["X-Next-Cursor"] = page.next
    return Response(
        file.write(page.items, query.spread), headers=headers, media_type=file.media_type
    )
