"""An experiment's progress, as server-sent events."""

from collections.abc import AsyncIterator
from time import monotonic

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from sqlalchemy.exc import OperationalError

from shiftproof.api.dependencies import Services, Shared
from shiftproof.api.watcher import Progress
from shiftproof.store.db.tables import UNFINISHED
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.queue import workers

router = APIRouter(tags=["experiments"])

# A proxy closes a connection that is silent for long.
_SILENT_SECONDS = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


_EVENT = {
    "type": "object",
    "properties": {
        "event": {"enum": ["progress", "end", "deleted"]},
        "data": {"type": "string", "description": "JSON: the experiment's progress"},
    },
}


@router.get(
    "/experiments/{experiment_id}/events",
    response_class=EventStream,
    responses={200: {"content": {EventStream.media_type: {"schema": _EVENT}}}},
)
def follow(experiment_id: str, request: Request, services: Shared) -> EventStream:
    """Stream a `progress` event at each change, and at last `end`, or `deleted`."""
    # While a failure can still be an error status.
    found = experiments.progress_of(services.database, experiment_id)
    first = Progress.of(experiment_id, found, workers.availability(services.database))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_events(first, request, services), headers=headers)


async def _events(state: Progress, request: Request, services: Services) -> AsyncIterator[str]:
    sent, last_sent = None, monotonic()
    while state.status in UNFINISHED:
        if state != sent or monotonic() - last_sent > _SILENT_SECONDS:
            yield _event("progress", state) if state != sent else ": waiting\n\n"
            sent, last_sent = state, monotonic()
        try:
            refused, progress = await services.watcher.next_look(state.id, request)
        except OperationalError:
            continue
        if refused:
            return
        if progress is None:
            yield "event: deleted\ndata: {}\n\n"
            return
        state = progress
    yield _event("end", state)


def _event(name: str, state: Progress) -> str:
    return f"event: {name}\ndata: {state.model_dump_json()}\n\n"
