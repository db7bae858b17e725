"""Make up for dead workers and lost messages."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from sqlalchemy.exc import DBAPIError

from shiftproof.store import runs
from shiftproof.store.broker import Broker
from shiftproof.store.database import Database, explain
from shiftproof.store.settings import Settings

log = logging.getLogger(__name__)

MAX_INTERVAL = 5.0


@dataclass
class Reconciler:
    database: Database
    broker: Broker
    settings: Settings
    busy: threading.Event
    heartbeat_file: Path | None = None
    _reachable_since: float | None = None

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self.tick()
            except Exception:  # if this thread ended, nothing would recover any more
                log.exception("Reconciling failed")
            stopping.wait(min(self.settings.lease_seconds / 3, MAX_INTERVAL))

    def tick(self) -> None:
        try:
            # After an outage, healthy workers get one lease's time to renew theirs.
            since = self._reachable_since or monotonic()
            settled = monotonic() - since >= self.settings.lease_seconds
            if settled and (expired := runs.expire_leases(self.database)):
                log.warning("%d runs lost their worker", expired)
            waiting = runs.any_ready(self.database)
        except DBAPIError as error:
            self._reachable_since = None
            log.warning(explain(error))
            return
        self._reachable_since = since
        # Only an idle worker sends, and it takes its own message, so they cannot pile up.
        if waiting and not self.busy.is_set():
            self.broker.wake()
        if self.heartbeat_file is not None:
            self.heartbeat_file.touch()
