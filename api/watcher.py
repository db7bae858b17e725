"""One look a second at the database, for all the open event streams together."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from anyio import sleep, to_thread
from fastapi import Request
from pydantic import BaseModel, Field

from shiftproof.api.auth import Guard
from shiftproof.api.views import Overall
from shiftproof.store.db.database import Database
from shiftproof.store.experiments.progress import ExperimentProgress, standing, tallies
from shiftproof.store.queue import workers

_LOOK_SECONDS = 1.0


class Going(BaseModel):
    id: str
    parent_id: str | None
    stage: str | None
    progress: float
    seconds_left: float | None


class Progress(Overall):
    running: list[Going] = Field(description="The runs and draws that a worker has now")

    @classmethod
    def of(cls, name: str, found: ExperimentProgress, serving: workers.Availability) -> "Progress":
        running = [Going.model_validate(row, from_attributes=True) for row in found.running]
        return cls(**cls.fields_of(name, found, serving), running=running)


class Seen(NamedTuple):
    # Its token has been revoked meanwhile.
    refused: bool
    # None once the experiment has been deleted.
    progress: Progress | None


@dataclass
class _Round:
    """What the streams want of the next look. Those with the same credentials share a check."""

    experiments: set[str] = field(default_factory=set)
    requests: dict[Hashable, Request] = field(default_factory=dict)


_Found = tuple[set[Hashable], dict[str, Progress]]


class Watcher:
    def __init__(self, database: Database, guard: Guard) -> None:
        self._database = database
        self._guard = guard
        self._next: tuple[_Round, asyncio.Task[_Found]] | None = None
        # Each experiment's progress, with its tally from just before that was read.
        self._known: dict[str, tuple[object, ExperimentProgress]] = {}

    async def next_look(self, experiment_id: str, request: Request) -> Seen:
        if self._next is None:
            self._next = (wanted := _Round()), asyncio.create_task(self._look_soon(wanted))
        wanted, looking = self._next
        wanted.experiments.add(experiment_id)
        wanted.requests[credentials := self._guard.credentials(request)] = request
        refused, progress = await asyncio.shield(looking)  # it goes on if this stream closes
        return Seen(credentials in refused, progress.get(experiment_id))

    async def _look_soon(self, wanted: _Round) -> _Found:
        await sleep(_LOOK_SECONDS)
        self._next = None
        return await to_thread.run_sync(self._look, wanted)

    def _look(self, wanted: _Round) -> _Found:
        refused = {key for key, request in wanted.requests.items() if self._guard.refusal(request)}
        known: dict[str, tuple[object, ExperimentProgress]] = {}
        with self._database.read() as connection:
            for name, tally in tallies(connection, wanted.experiments).items():
                before, found = self._known.get(name, (None, None))
                if tally != before or found is None or found.running:
                    found = standing(connection, name)
                if found:
                    known[name] = tally, found
        self._known, serving = known, workers.availability(self._database)
        return refused, {name: Progress.of(name, each[1], serving) for name, each in known.items()}
