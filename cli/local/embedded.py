"""Reach the service at SHIFTPROOF_URL, or else the same API inside this process."""

from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from filelock import FileLock
from starlette.types import ASGIApp

from shiftproof.client import Client
from shiftproof.core.errors import ShiftproofError
from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import migrate, require_current
from shiftproof.store.queue.broker import Broker
from shiftproof.store.settings import Settings


def lock(settings: Settings, name: str) -> FileLock:
    """Return a lock that all commands on this home share, and that is freed if its holder dies."""
    return FileLock(settings.home / "locks" / f"{name}.lock", thread_local=False)


def prepare(settings: Settings) -> None:
    """Create the tables and the queue, before several processes can race to."""
    with (
        closing(Database(settings.database_url)) as database,
        closing(Broker(settings.broker_url)) as broker,
        lock(settings, "prepare"),
    ):
        migrate(database)
        broker.declare_queue()


def require_direct(settings: Settings, command: str) -> None:
    """Refuse to work on the embedded state where the user may mean a service elsewhere."""
    if _is_embedded(settings) and settings.url is not None:
        raise ShiftproofError(
            f"`shiftproof {command}` works on the service's database, not through SHIFTPROOF_URL. "
            "Run it on the service's host with that unset, or set SHIFTPROOF_DATABASE_URL."
        )


def _is_embedded(settings: Settings) -> bool:
    return "database_url" not in settings.model_fields_set


@contextmanager
def own_database(settings: Settings, command: str) -> Iterator[Database]:
    """Open the database directly, for the commands that no token is enough for."""
    require_direct(settings, command)
    if _is_embedded(settings):
        prepare(settings)
    with closing(Database(settings.database_url)) as database:
        require_current(database)
        yield database


@contextmanager
def connect(settings: Settings) -> Iterator[Client]:
    if settings.url is not None:
        with Client(settings.url, token=settings.token) as client:
            yield client
        return

    from shiftproof.api.app import create_app
    from shiftproof.api.auth import Access

    prepare(settings)
    with start_blocking_portal() as portal:
        transport = _InProcess(create_app(settings, Access.TRUSTED), portal)
        with Client("http://localhost", transport=transport) as client:
            yield client


class _Streamed(httpx.AsyncByteStream):
    """A body that is read from a file, in the form that the application's transport takes."""

    def __init__(self, parts: Any) -> None:
        self._parts = parts

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self._parts:
            yield part


class _InProcess(httpx.BaseTransport):
    """A transport that calls the application with no port. httpx's own is async only."""

    def __init__(self, app: ASGIApp, portal: BlockingPortal) -> None:
        self._transport = httpx.ASGITransport(app)
        self._portal = portal

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.stream = _Streamed(request.stream)
        response = self._portal.call(self._transport.handle_async_request, request)
        content = self._portal.call(response.aread)
        return httpx.Response(response.status_code, headers=response.headers, content=content)
