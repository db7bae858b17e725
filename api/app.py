"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from shiftproof.api import problems
from shiftproof.api.routes import catalogue, certificates, experiments, health, models, results
from shiftproof.api.services import Services
from shiftproof.store.broker import Broker
from shiftproof.store.database import Database
from shiftproof.store.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    services = Services(settings, Database(settings.database_url), Broker(settings.broker_url))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        services.broker.close()
        services.database.close()

    app = FastAPI(
        title="shiftproof",
        summary="Does a model's robustness survive a domain it has never seen?",
        version=version("shiftproof"),
        lifespan=lifespan,
        redoc_url=None,
        responses=problems.DOCUMENTED,
    )
    app.state.services = services
    problems.install(app)
    for module in (experiments, results, certificates, models, catalogue, health):
        app.include_router(module.router)
    app.add_api_route("/", lambda: RedirectResponse("docs"), include_in_schema=False)
    return app
