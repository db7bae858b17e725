"""What the routes share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request
from prometheus_client import CollectorRegistry

from shiftproof.api.auth import Guard
from shiftproof.api.views import DryRun
from shiftproof.api.watcher import Watcher
from shiftproof.store.artifacts.ownership import open_store
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.queue.broker import Broker
from shiftproof.store.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    broker: Broker
    guard: Guard
    registry: CollectorRegistry = field(default_factory=CollectorRegistry)
    # Uploaded datasets are read one at a time, which leaves threads and memory for other requests.
    unpacking: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))
    # One figure is drawn at a time, while the next reads its data.
    drawing: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(2))
    # The one dry run whose pages are being read, by its spec's hash.
    dry_runs: dict[str, Callable[[int], DryRun]] = field(default_factory=dict)

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.database, self.guard)

    @cached_property
    def artifacts(self) -> Artifacts:
        """The artifact store, opened on first use because few routes need it."""
        return open_store(self.settings, self.database)


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]
