"""See one claim through its child: keep the lease and the log, and stop the child if need be."""

import logging
import signal
import threading
import time
from contextlib import suppress

from shiftproof.store.db.database import Database
from shiftproof.store.queue import attempts, runs
from shiftproof.store.queue.runs import Claim, LeaseLostError
from shiftproof.store.settings import Settings
from shiftproof.worker.ipc import DUMP_STACKS
from shiftproof.worker.processes import told_to_stop
from shiftproof.worker.supervisor.child_process import ChildProcess
from shiftproof.worker.supervisor.lease import heartbeat

# For a checkpoint to be written. A service manager must wait longer than this.
STOP_SECONDS = 45
# A run that ends loses its lease a moment before its child says so.
_LOST_SECONDS = 1.5


def supervise(
    claim: Claim,
    runner: ChildProcess,
    database: Database,
    settings: Settings,
    stopping: threading.Event,
) -> None:
    runner.give(claim)
    runner.log(logging.INFO, f"Attempt {claim.attempt}, on {runner.device}")
    transcript, stored, storing = runner.transcript, 0, threading.Lock()

    def store_log() -> None:
        nonlocal stored
        with storing:
            if (lines := transcript.lines) > stored:
                attempts.describe(database, claim.run_id, claim.attempt, log=str(transcript))
                stored = lines

    try:
        with heartbeat(database, claim, settings.lease_seconds, store_log) as lost:
            cause = _watch(runner, lost, stopping, settings.stall_seconds)
    finally:
        if not runner.ready:
            runner.close()
    if runner.free.is_set():  # the child has recorded how the run ended
        store_log()
        return

    asked = told_to_stop(runner.process, stopping)
    cause = cause or (
        "its worker was told to stop" if asked else describe_exit(runner.process.returncode)
    )
    runner.log(logging.INFO if asked else logging.WARNING, f"Stopped: {cause}")
    store_log()
    with suppress(LeaseLostError):
        (runs.requeue if asked else runs.crashed)(database, claim, cause)


def _watch(
    runner: ChildProcess, lost: threading.Event, stopping: threading.Event, stall_seconds: float
) -> str | None:
    """Watch the child, and return why it must be killed, if so. It never waits on the database."""
    while not runner.wait(0.1):
        if stopping.is_set():
            runner.send(signal.SIGTERM)
            return None if _ends_within(runner, STOP_SECONDS) else "it did not stop in time"
        if lost.is_set():
            ended = _ends_within(runner, _LOST_SECONDS)
            return None if ended else "the run was cancelled, or has gone to another worker"
        if time.monotonic() - runner.last_sign > stall_seconds:
            runner.send(DUMP_STACKS)  # it prints its stacks, into the run's log
            if _ends_within(runner, 1) or time.monotonic() - runner.last_sign < stall_seconds:
                continue  # the whole host was paused
            return f"it made no progress for {stall_seconds:g} s (SHIFTPROOF_STALL_SECONDS)"
    return None


def _ends_within(runner: ChildProcess, seconds: float) -> bool:
    return any(runner.wait(0.1) for _ in range(int(10 * seconds)))


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed, most often for want of memory (lower train.batch_size)"
    if status < 0:
        return f"its process ended on signal {-status} ({signal.strsignal(-status)})"
    return f"its process exited with status {status}"
