"""What the routes share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from shiftproof.store.broker import Broker
from shiftproof.store.database import Database
from shiftproof.store.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    broker: Broker


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]
