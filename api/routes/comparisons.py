"""Paired comparisons of two algorithms, or of two uploaded models."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from shiftproof.api.paging import Page, Paging
from shiftproof.api.reports.comparison import Comparison, compare
from shiftproof.api.services import Shared
from shiftproof.store.fields import Text
from shiftproof.store.results import Algorithms, Filters

router = APIRouter(tags=["results"])


class ComparisonsQuery(Paging, Filters):
    algorithm: Algorithms = Field([], description="Give it twice: the first, then the second")
    model_id: list[Text] = Field(
        [], description="Without `algorithm`, give it twice: the ids of two uploaded models"
    )


@router.get("/comparisons")
def list_comparisons(
    query: Annotated[ComparisonsQuery, Query()], services: Shared
) -> Page[Comparison]:
    """Give `algorithm` twice, or the `model_id` of two uploaded models.

    There is an item for each figure that both have under one seed.
    """
    return compare(services, query, query.limit, query.cursor or 0)
