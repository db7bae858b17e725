"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftproof.api import error_handlers
from shiftproof.api.auth import STATIC, Access, Guard, Guarded, document
from shiftproof.api.dependencies import Services
from shiftproof.api.offloading import Forwarder, FromForwarder, Renderer
from shiftproof.api.pages import routes as pages
from shiftproof.api.pages.middleware import ForBrowsers
from shiftproof.api.request_metrics import Observed
from shiftproof.api.routes import (
    catalogue,
    certificates,
    datasets,
    distances,
    events,
    experiments,
    figures,
    health,
    imports,
    metrics,
    models,
    results,
    runs,
    tables,
    workers,
)
from shiftproof.store.datasets.queries import known
from shiftproof.store.db.database import Database
from shiftproof.store.queue.broker import Broker
from shiftproof.store.settings import Settings

_ROUTES = (
    *(experiments, events, runs, results, certificates, models, catalogue, datasets, imports),
    *(tables, figures, distances),
    *(workers, metrics, health, pages),
)
_STATIC_FOLDERS: list[str | tuple[str, str]] = [
    ("shiftproof.api", "static"),
    ("shiftproof.reporting", "static"),
    ("fastapi_offline", "static"),
]


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document(found := super().openapi())
        return found


class _WithDatasets:
    """Middleware that shows each request the datasets registered in this database."""

    def __init__(self, app: ASGIApp, database: Database) -> None:
        self._app = app
        self._database = database

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with known(self._database):
            await self._app(scope, receive, send)


def create_app(
    settings: Settings, access: Access = Access.OPEN_AT_FIRST, renderer: Renderer | None = None
) -> FastAPI:
    """Return the API. It answers its heavy routes itself, unless it is given a `renderer`."""
    app = _routed(settings, access)
    app.state.forwarder = renderer and Forwarder(renderer)
    app.add_middleware(Guarded, app.state.services.guard)
    app.add_middleware(ForBrowsers)
    app.add_middleware(Observed, app.state.services.registry)
    return app


def create_renderer(settings: Settings, key: str) -> FastAPI:
    """Return the same routes, for the API that holds this key and has checked each request."""
    app = _routed(settings, Access.TRUSTED)
    app.state.forwarder = None
    app.add_middleware(FromForwarder, key)
    return app


def _routed(settings: Settings, access: Access) -> FastAPI:
    database = Database(settings.database_url)
    guard = Guard(database, access, settings.allowed_hosts)
    services = Services(settings, database, Broker(settings.broker_url), guard)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        services.broker.close()
        services.database.close()

    app = _Application(
        title="shiftproof",
        summary="Does a model's robustness survive a domain it has never seen?",
        version=version("shiftproof"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=error_handlers.DOCUMENTED,
    )
    app.state.services = services
    app.add_middleware(_WithDatasets, database)
    error_handlers.install(app)
    for module in _ROUTES:
        app.include_router(module.router)
    app.mount(STATIC, StaticFiles(packages=_STATIC_FOLDERS))
    return app
