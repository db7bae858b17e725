"""Decide when a worker with `--until-idle` has nothing left that it could do.

A run that waits on another worker's run can be left to that worker, which takes it next. A run
whose worker has died cannot, so this one stays until it has seen each lease being renewed.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from sqlalchemy.exc import DBAPIError

from shiftproof.store.queue.backlog import backlog
from shiftproof.store.queue.claims import ClaimingWorker
from shiftproof.worker.supervisor import lease
from shiftproof.worker.supervisor.shutdown import Exit
from shiftproof.worker.supervisor.slots import Host, Slot

log = logging.getLogger(__name__)

# How long it stays for queued runs that wait on others' runs, in case several are freed at once.
LINGER_SECONDS = 60
# How long it goes without a run while work may be left, as in an outage of the database.
PATIENCE_SECONDS = 600
_LOOK_SECONDS = 1
_RENEWAL_SECONDS = 3 * lease.MAX_INTERVAL


class IdleWatch:
    def __init__(self, host: Host, slots: Sequence[Slot]) -> None:
        self._host = host
        self._slots = slots
        self._done: Exit | None = None
        # Each running run's lease as last seen, and when it was last seen to change.
        self._leases: dict[str, tuple[float, float]] = {}

    def run(self) -> None:
        """Look at the queue in a thread of its own, since the database can hang."""
        while not self._done and not self._host.stopping.wait(_LOOK_SECONDS):
            try:
                with suppress(DBAPIError):  # the reconciler reports an outage
                    self._done = self.look()
            except Exception:  # if this thread ended, the device would be held for nothing
                log.exception("Looking for work failed")

    def verdict(self) -> Exit | None:
        # A dead worker's run comes back within two leases.
        patience = max(PATIENCE_SECONDS, 3 * self._host.settings.lease_seconds)
        if not self._done and self._idle_seconds() > patience:
            reason = f"work may be left, but it could start no run in {patience:g} s"
            return Exit(os.EX_TEMPFAIL, reason)
        return self._done

    def look(self) -> Exit | None:
        """Return how to exit, if nothing is left."""
        # Only a change since the look just before shows that a worker is alive now.
        before, self._leases = self._leases, {}
        if not self._idle_seconds():
            return None
        left = backlog(self._host.database, ClaimingWorker(datasets=self._host.holdings.sizes))
        renewed = self._all_renewed(left.leases, before)
        if left.ready or not renewed or self._idle_seconds() <= LINGER_SECONDS * left.queued:
            return None
        if left.lacking:
            log.warning(
                "Runs on %s stay queued: %s lacks the dataset, or part of it",
                *(", ".join(left.lacking), self._host.settings.data),
            )
        rest = "; other workers have the rest" if left.leases else ""
        return Exit(0, f"nothing is left that it could do{rest}")

    def _idle_seconds(self) -> float:
        return min(slot.idle_seconds for slot in self._slots)

    def _all_renewed(
        self, leases: Mapping[str, float], before: Mapping[str, tuple[float, float]]
    ) -> bool:
        now, seen = monotonic(), {}
        for run_id, expiry in leases.items():
            earlier, renewed = before.get(run_id, (expiry, -inf))
            seen[run_id] = (expiry, renewed if expiry == earlier else now)
        self._leases = seen
        return all(now - renewed < _RENEWAL_SECONDS for _, renewed in seen.values())
