"""Liveness and readiness."""

from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from shiftproof.api.dependencies import Shared
from shiftproof.core.errors import ShiftproofError
from shiftproof.store.db.migration import require_current

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def live() -> Health:
    """Answer while the process runs. Nothing else is consulted."""
    return Health()


@router.get("/readyz")
def ready(services: Shared) -> Health:
    """Check that the database has this release's schema, and that the broker answers."""
    try:
        require_current(services.database)
    except ShiftproofError as error:
        raise HTTPException(503, str(error)) from error
    if not services.broker.declare_queue():
        raise HTTPException(
            503, "The broker does not answer. Specs are still accepted, and run once it is back."
        )
    return Health()
