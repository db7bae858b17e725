"""The workers' page."""

from fastapi import APIRouter, Request, Response

from shiftproof.api.dependencies import Shared
from shiftproof.api.pages.rendering import page
from shiftproof.store.queue import workers

router = APIRouter()


@router.get("/ui/workers")
def list_workers(request: Request, services: Shared) -> Response:
    return page(request, "workers.html", workers=workers.listed(services.database))
