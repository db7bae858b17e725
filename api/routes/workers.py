"""The workers."""

from typing import Annotated

from fastapi import APIRouter, Query

from shiftproof.api.dependencies import Shared
from shiftproof.api.paging import Page, Paging
from shiftproof.store.queue import workers
from shiftproof.store.queue.workers import Worker

router = APIRouter(tags=["operations"])


@router.get("/workers")
def list_workers(paging: Annotated[Paging, Query()], services: Shared) -> Page[Worker]:
    """List each place that can hold a run. A worker that was stopped is not listed."""
    return Page[Worker].cut_from(workers.listed(services.database), paging)
