"""Paired comparisons of two algorithms, or of two uploaded models."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from shiftproof.api.paging import Page, Paging
from shiftproof.api.reports.comparison import Comparison, compare
from shiftproof.api.services import Shared
from shiftproof.store import models
from shiftproof.store.fields import Text
from shiftproof.store.results import Algorithms, Filters

router = APIRouter(tags=["results"])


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
    return compare(services, query, query.limit, query.cursor or 0)
