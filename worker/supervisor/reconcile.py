"""Make up for dead workers, and report that this one is alive."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from sqlalchemy.exc import DBAPIError

from shiftproof.store.db.database import explain
from shiftproof.store.queue import runs, workers
from shiftproof.store.queue.broker import Broker
from shiftproof.worker.supervisor.slots import Host, Slot

log = logging.getLogger(__name__)

MAX_INTERVAL = 5.0


@dataclass
class Reconciler:
    host: Host
    broker: Broker | None
    slots: Sequence[Slot]
    heartbeat_file: Path | None = None
    _reachable_since: float | None = None
    _last_tick: float = 0.0

    def run(self) -> None:
        while not self.host.stopping.is_set():
            try:
                self.tick()
            except Exception:  # if this thread ended, nothing would recover any more
                log.exception("Reconciling failed")
            self.host.stopping.wait(min(self.host.settings.lease_seconds / 3, MAX_INTERVAL))

    def tick(self) -> None:
        database, lease = self.host.database, self.host.settings.lease_seconds
        try:
            for slot in self.slots:
                workers.report(database, slot.row(), within_seconds=lease)
            # After an outage, healthy workers get one lease's time to renew theirs. A long wait
            # for the report above is one too: the database or this host was frozen.
            if self._reachable_since is None or monotonic() - self._last_tick > lease:
                self._reachable_since = monotonic()
            self._last_tick = monotonic()
            settled = monotonic() - self._reachable_since >= lease
            if settled and (expired := runs.expire_leases(database)):
                log.warning("%d runs lost their worker", expired)
        except DBAPIError as error:
            self._reachable_since = None
            log.warning(explain(error))
            return
        if self.broker:
            self.broker.prune()
        if self.heartbeat_file is not None and not all(slot.problem for slot in self.slots):
            self.heartbeat_file.touch()
