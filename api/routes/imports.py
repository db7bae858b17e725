"""Import the records of a DomainBed sweep."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from shiftproof.api import uploads
from shiftproof.api.dependencies import Shared
from shiftproof.spec.field_types import Section, Text
from shiftproof.store.domainbed.importer import import_records
from shiftproof.store.domainbed.records import MAX_BYTES

router = APIRouter(tags=["imports"])

_MEDIA_TYPES = (*uploads.BINARY, "application/jsonl", "application/x-ndjson")


class ImportQuery(Section):
    name: Text = Field("DomainBed sweep", min_length=1, description="Of the experiment")


class Import(BaseModel):
    experiment_id: str
    replaced: bool = Field(description="It took the place, and the id, of an earlier import")
    trainings: int = Field(description="The DomainBed runs that were read")
    rows: int = Field(description="The result rows that they gave")
    notes: list[str] = Field(description="What was left out or mended, and where")


@router.post("/imports", status_code=201, openapi_extra=uploads.documented(_MEDIA_TYPES))
async def import_sweep(
    query: Annotated[ImportQuery, Query()], request: Request, response: Response, services: Shared
) -> Import:
    """Import a sweep's results.jsonl files, joined in the body, as one experiment."""
    async with uploads.uploaded(request, services.settings, _MEDIA_TYPES, MAX_BYTES) as path:
        done = await to_thread.run_sync(import_records, services.database, path, query.name)
    response.headers["Location"] = f"/experiments/{done.experiment_id}"
    return Import(**done._asdict())
