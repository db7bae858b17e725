"""A piece of work's checkpoint, which a thread puts in the artifact store."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import safetensors.torch
from torch import Tensor

from shiftproof.core.checkpointing import Checkpointer, State, snapshot, unpack
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import checkpoints
from shiftproof.store.models import cache
from shiftproof.store.queue.runs import Claim
from shiftproof.worker.context.retry import with_retry

log = logging.getLogger(__name__)

# A checkpoint that is quick to write is written often: one is under way up to 2 % of the time.
_WORK_PER_SAVE = 50
_SHORTEST_INTERVAL = 2.0


@dataclass
class StoredCheckpointer(Checkpointer):
    _database: Database
    _artifacts: Artifacts
    _claim: Claim
    _identity: str
    _interval: float
    # Told what a checkpoint that was found says of itself.
    _on_resume: Callable[[dict[str, Any]], None]
    _unsaved: Callable[[], State] | None = None
    _storing: Future[None] | None = None
    _stored: bool = False
    # A checkpoint was read, and no work has followed from it yet.
    untried: bool = False

    def __post_init__(self) -> None:
        self._due = monotonic() + min(self._interval, _SHORTEST_INTERVAL)
        self._thread = ThreadPoolExecutor(1, "checkpoint")

    def recall(self) -> State | None:
        row = with_retry(lambda: cache.find(self._database, checkpoints, self._identity))
        if row is None:
            return None
        self._stored = True
        if (content := with_retry(lambda: self._artifacts.get(row["artifact"]))) is None:
            log.warning("The checkpoint is missing or damaged, so this part starts again")
            return None
        self.untried = True
        state = unpack(content)
        self._on_resume({"saved_at": row["saved_at"].isoformat(), "step": state.get("steps_taken")})
        place = f"at step {state['steps_taken']}" if "steps_taken" in state else "from a checkpoint"
        log.info("Resuming %s", place)
        return state

    def reached(self, state: Callable[[], State], *, milestone: bool = False) -> None:
        self._unsaved, self.untried = state, False
        self.save(only_if_due=not milestone)

    def save(self, *, only_if_due: bool) -> None:
        """Copy the last state that was offered, and begin to store it. One is stored at a time."""
        if only_if_due and self._storing and not self._storing.done():
            return
        self.wait()
        start = monotonic()
        if self._unsaved is None or (only_if_due and start < self._due):
            return
        tensors, self._unsaved = snapshot(self._unsaved()), None
        self._storing = self._thread.submit(self._store, tensors, start)

    def wait(self) -> None:
        """Wait for any checkpoint that is being stored, and raise the error that it met."""
        storing, self._storing = self._storing, None
        if storing:
            storing.result()

    def close(self) -> None:
        """End the thread, once it has done. Its error is left for `wait`."""
        self._thread.shutdown()

    def discard(self) -> None:
        try:
            self.wait()
        finally:
            if self._stored:
                self._point_at(None)

    def _store(self, tensors: dict[str, Tensor], start: float) -> None:
        content = safetensors.torch.save(tensors)
        tensors.clear()  # the store may be slow, and this is a second copy of the whole state
        # Named for the attempt, so that one which has lost its lease touches no other's file.
        prefix = f"checkpoints/{self._claim.run_id}_{self._claim.attempt}-"
        self._point_at(with_retry(lambda: self._artifacts.put(prefix, content)))
        interval = max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * (monotonic() - start))
        self._due = monotonic() + min(self._interval, interval)

    def _point_at(self, name: str | None) -> None:
        self._stored = name is not None
        freed = with_retry(
            lambda: cache.move_checkpoint(self._database, self._claim, self._identity, name)
        )
        if freed:
            with suppress(ArtifactsError):  # `shiftproof clean` will find it
                self._artifacts.discard(freed)
