"""A claimed run's line to the store."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from sqlalchemy import RowMapping, Table
from sqlalchemy.exc import OperationalError

from shiftproof.core.checkpointing import Checkpointer
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest
from shiftproof.store.artifacts import ownership
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError
from shiftproof.store.db.database import Database
from shiftproof.store.models import cache
from shiftproof.store.queue import attempts, runs
from shiftproof.store.queue.runs import Claim
from shiftproof.store.settings import Settings
from shiftproof.worker.context.checkpoints import StoredCheckpointer
from shiftproof.worker.context.eta import EtaEstimator
from shiftproof.worker.context.provenance import Provenance
from shiftproof.worker.context.retry import with_retry

log = logging.getLogger(__name__)

_REPORT_INTERVAL = 0.5


class RequeueError(ShiftproofError):
    """This worker cannot go on with the run, but another can."""


class Stored(NamedTuple):
    row: RowMapping
    content: bytes


def after_loss(identity: str) -> str:
    return digest([identity, "lost"])


@dataclass
class RunContext:
    claim: Claim
    settings: Settings
    database: Database
    artifacts: Artifacts
    stopping: threading.Event = field(default_factory=threading.Event)
    # Tells the worker that the run is not hung.
    pulse: Callable[[], None] = lambda: None
    stage: str = "starting"
    provenance: Provenance = field(default_factory=Provenance)
    pace: EtaEstimator = field(default_factory=EtaEstimator)
    _checkpointer: StoredCheckpointer | None = None
    _furthest: float = 0.0
    _next_report: float = 0.0

    def begin(self, stage: str) -> None:
        self._stop_if_asked()
        log.info("%s", stage[0].upper() + stage[1:])
        self.stage = stage
        self.pace.paused = False
        self.provenance.begin(stage)
        self.note(stage=stage, progress=runs.at_least(self._furthest))
        with_retry(self.record_provenance)

    def advance(self, share: float) -> None:
        """Report the run's progress. Only success takes it to 1."""
        self._furthest = max(self._furthest, min(share, 0.999))
        self.provenance.progressed()
        self._stop_if_asked()
        if self._checkpointer:
            self._checkpointer.save(only_if_due=True)
        if monotonic() >= self._next_report:
            self.pulse()
            left = self.pace.seconds_left(monotonic(), self._furthest)
            progress = runs.at_least(self._furthest)
            with suppress(OperationalError):
                runs.note(self.database, self.claim, progress=progress, seconds_left=left)
            self._next_report = monotonic() + _REPORT_INTERVAL

    def note(self, **values: Any) -> None:
        with_retry(lambda: runs.note(self.database, self.claim, **values))

    def succeed(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with_retry(self.record_provenance)
        with_retry(lambda: runs.succeed(self.database, self.claim, rows))

    def record_provenance(self) -> None:
        document = self.provenance.document()
        attempts.describe(self.database, self.claim.run_id, self.claim.attempt, provenance=document)

    @contextmanager
    def resumable(self, identity: str) -> Iterator[Checkpointer]:
        """Store the finished work inside this block: its checkpoint goes when the block ends."""
        interval = self.settings.checkpoint_seconds
        checkpointer = StoredCheckpointer(
            self.database, self.artifacts, self.claim, identity, interval, self._resumed
        )
        self._checkpointer = checkpointer
        try:
            yield checkpointer
        except (LookupError, TypeError, RuntimeError) as error:
            misfit = not isinstance(error, RuntimeError) or "state_dict" in str(error)
            if misfit and checkpointer.untried:  # such as one from before a library's upgrade
                checkpointer.discard()
                raise ArtifactsError(
                    f"its checkpoint did not fit, and is dropped: {error!r}"
                ) from error
            raise
        finally:
            self._checkpointer = None
            checkpointer.close()
        checkpointer.discard()

    def recall(self, table: Table, identity: str) -> tuple[str, Stored | None]:
        """Find earlier work with this identity, or else the identity under which to keep it.

        Work whose file is lost is done again under a new identity. It may come out differently,
        and older results must not seem to describe it.
        """
        while row := with_retry(partial(cache.find, self.database, table, identity)):
            if not row["artifact"]:  # a discarded draw, which nothing has measured
                break
            if (content := with_retry(partial(self.artifacts.get, row["artifact"]))) is not None:
                self.pace.forget()
                return identity, Stored(row, content)
            log.warning("The artifact %s is missing or damaged", row["artifact"])
            identity = after_loss(identity)
        return identity, None

    def keep(self, table: Table, row: Mapping[str, Any], content: bytes) -> Stored:
        """Store finished work. If another run was first, its work counts and is returned."""
        with_retry(lambda: ownership.register(self.database, self.artifacts))
        name = with_retry(lambda: self.artifacts.put(f"{table.name}/{row['id']}/", content))
        new = {**row, "artifact": name}
        first = with_retry(lambda: cache.keep(self.database, self.claim, table, new))
        if (stored := with_retry(lambda: self.artifacts.get(first["artifact"]))) is None:
            raise ShiftproofError(
                f"Another worker stored {first['artifact']}, but this one cannot read it. Give "
                "every worker the same, shared SHIFTPROOF_ARTIFACTS_URL."
            )
        return Stored(first, stored)

    def _resumed(self, checkpoint: dict[str, Any]) -> None:
        self.provenance.resumed(checkpoint)
        with_retry(self.record_provenance)
        self.pace.forget()
        self._next_report = monotonic() + _REPORT_INTERVAL

    def _stop_if_asked(self) -> None:
        if self.stopping.is_set():
            if self._checkpointer:
                self._checkpointer.save(only_if_due=False)
                self._checkpointer.wait()
            raise RequeueError("it was told to stop")
