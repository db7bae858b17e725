"""Run one claim in a child process, so that a crash or a leak ends with the run."""

import logging
import os
import signal
import threading
from contextlib import suppress

from shiftproof.store import runs
from shiftproof.store.database import Database
from shiftproof.store.runs import Claim, LeaseLostError
from shiftproof.store.settings import Settings
from shiftproof.worker.lease import heartbeat
from shiftproof.worker.processes import kill_group, spawn

log = logging.getLogger(__name__)

_CHILD_DEFAULTS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # By default idle OpenMP threads spin for long enough to starve a worker on the same cores.
    "GOMP_SPINCOUNT": "1000",
}


def supervise(
    claim: Claim, database: Database, settings: Settings, stopping: threading.Event
) -> None:
    log.info("Run %s: attempt %d", claim.run_id, claim.attempt)
    environment = _CHILD_DEFAULTS | os.environ
    child = spawn(
        "shiftproof.worker.child", claim.run_id, str(claim.attempt), environment=environment
    )
    try:
        with heartbeat(database, claim, settings.lease_seconds) as lost:
            while child.poll() is None and not lost.is_set() and not stopping.wait(0.05):
                pass
    finally:
        kill_group(child)

    # The child records its own success or failure. If it has, the claim no longer holds.
    with suppress(LeaseLostError):
        if stopping.is_set():
            runs.hand_back(database, claim)
            log.info("Run %s: handed back", claim.run_id)
        else:
            runs.crashed(database, claim, _describe(child.returncode))
            log.warning("Run %s: %s", claim.run_id, _describe(child.returncode))


def _describe(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed, most often for want of memory (lower train.batch_size)"
    if status < 0:
        return f"its process ended on signal {-status} ({signal.strsignal(-status)})"
    return f"its process exited with status {status}"
