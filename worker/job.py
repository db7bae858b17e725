"""A claimed run's line to the store."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import RowMapping, Table
from sqlalchemy.exc import OperationalError

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest
from shiftproof.store import runs, shelf
from shiftproof.store.artifacts import Artifacts
from shiftproof.store.database import Database, explain
from shiftproof.store.runs import Claim
from shiftproof.store.settings import Settings

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_REPORT_INTERVAL = 0.5
_PATIENCE = 600


def patiently(call: Callable[[], Result]) -> Result:
    """Sit out a restart of the database, rather than lose hours of work to it."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        try:
            return call()
        except OperationalError as error:
            log.warning(explain(error))
            time.sleep(2)
    return call()


class Stored(NamedTuple):
    row: RowMapping
    content: bytes


@dataclass
class Job:
    claim: Claim
    settings: Settings
    database: Database
    artifacts: Artifacts
    stage: str = "starting"
    _furthest: float = 0.0
    _next_report: float = 0.0

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.note(stage=stage, progress=self._furthest)

    def advance(self, share: float) -> None:
        """The run's `Progress`. Only success takes it to 1."""
        self._furthest = max(self._furthest, min(share, 0.999))
        if time.monotonic() >= self._next_report:
            with suppress(OperationalError):
                runs.note(self.database, self.claim, progress=self._furthest)
            self._next_report = time.monotonic() + _REPORT_INTERVAL

    def note(self, **values: Any) -> None:
        patiently(lambda: runs.note(self.database, self.claim, **values))

    def recall(self, table: Table, identity: str) -> tuple[str, Stored | None]:
        """Earlier work with this identity, or else the identity under which to keep it.

        Work whose file is lost is done again under a new identity. It may come out differently,
        and older results must not seem to describe it.
        """
        while row := patiently(partial(shelf.find, self.database, table, identity)):
            if (content := self.artifacts.get(row["artifact"])) is not None:
                return identity, Stored(row, content)
            log.warning("The artifact %s is missing or damaged", row["artifact"])
            identity = digest([identity, "lost"])
        return identity, None

    def keep(self, table: Table, row: Mapping[str, Any], content: bytes) -> Stored:
        """Store finished work. If another run was first, its work counts and is returned."""
        new = {**row, "artifact": self.artifacts.put(f"{table.name}/{row['id']}", content)}
        first = patiently(lambda: shelf.keep(self.database, self.claim, table, new))
        if (stored := self.artifacts.get(first["artifact"])) is None:
            raise ShiftproofError(
                f"Another worker stored {first['artifact']}, but this one cannot read it. Give "
                "every worker the same, shared SHIFTPROOF_ARTIFACTS_URL."
            )
        return Stored(first, stored)
