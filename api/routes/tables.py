"""Tables of algorithm by held-out domain, and paired comparisons."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic import Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, Paging
from shiftproof.reporting.comparison import Comparison, compare
from shiftproof.reporting.tables import Table, build_tables
from shiftproof.reporting.tables.csv_table import flat
from shiftproof.reporting.tables.latex import latex
from shiftproof.reporting.tables.markdown import markdown
from shiftproof.reporting.tables.text_table import SPREADS
from shiftproof.spec.field_types import Text, choice
from shiftproof.store.models import queries as models
from shiftproof.store.results.queries import Algorithms, Filters, FiltersWithClean

router = APIRouter(tags=["results"], route_class=Offloaded)


class _File(NamedTuple):
    media_type: str
    suffix: str
    write: Callable[[Sequence[Table], str], str]


_FILES = {
    "csv": _File("text/csv", "csv", lambda tables, _: flat(tables)),
    "markdown": _File("text/markdown", "md", markdown),
    "latex": _File("application/x-latex", "tex", latex),
}


class TablesQuery(FiltersWithClean):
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
    """List a table for each dataset, origin, backbone, selection, protocol and thing measured."""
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


class ComparisonsQuery(Paging, Filters):
    algorithm: Algorithms = Field([], description="Give it twice: the first, then the second")
    model_id: list[Text] = Field(
        [],
        description="Without `algorithm`, give it twice: the ids or names of two uploaded models",
    )


@router.get("/comparisons")
def list_comparisons(
    query: Annotated[ComparisonsQuery, Query()], services: Shared
) -> Page[Comparison]:
    """Give `algorithm` twice, or the `model_id` of two uploaded models.

    There is an item for each figure that both have under one seed.
    """
    if not query.algorithm and len(query.model_id) == 2:
        ids = [models.id_of(services.database, given) for given in query.model_id]
        query = query.model_copy(update={"model_id": ids})
    return Page[Comparison].of(*compare(services, query, query.limit, query.cursor or 0))
