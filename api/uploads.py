"""A request's body, streamed to a temporary file under a limit."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from anyio import CancelScope, open_file, to_thread
from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shiftproof.store.artifacts.scratch import scratch
from shiftproof.store.settings import Settings

# None of these is a type that a foreign web page can post without the browser asking first.
BINARY = ("application/octet-stream",)


def documented(media_types: Sequence[str] = BINARY) -> dict[str, Any]:
    """Return a route's `openapi_extra`."""
    schema = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"required": True, "content": dict.fromkeys(media_types, schema)}}


@asynccontextmanager
async def uploaded(
    request: Request,
    settings: Settings,
    media_types: Sequence[str] = BINARY,
    limit: int | None = None,
) -> AsyncIterator[Path]:
    """Save the body to a file that goes when the block ends. `limit` lowers the settings'."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in media_types:
        raise HTTPException(
            415, f"Send the file itself as the body, with `Content-Type: {media_types[0]}`."
        )
    most = min(limit or settings.max_upload, settings.max_upload)
    cure = " The service's SHIFTPROOF_MAX_UPLOAD sets that." * (most == settings.max_upload)
    # On a connection that stayed open, the client would send all the rest before it listened.
    too_large = HTTPException(
        413, f"This upload may hold at most {most:,} bytes.{cure}", {"Connection": "close"}
    )
    announced = request.headers.get("content-length", "")
    if announced.isdecimal() and float(announced) > most:
        raise too_large

    folder = scratch(settings)
    path, size = await to_thread.run_sync(folder.__enter__) / "upload", 0
    try:
        async with await open_file(path, "wb") as file:
            async for part in request.stream():
                if (size := size + len(part)) > most:
                    raise too_large
                await file.write(part)
        yield path
    except ClientDisconnect:
        raise HTTPException(400, "The upload broke off. Nothing was stored.") from None
    finally:
        with CancelScope(shield=True):  # in a thread, since it may hold a million files by now
            await to_thread.run_sync(folder.__exit__, None, None, None)
