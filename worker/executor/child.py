"""The process that performs runs, one after another, until one of them goes wrong."""

import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import threading
from functools import partial
from queue import SimpleQueue

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.queue.runs import Claim
from shiftproof.store.settings import Settings, load_settings
from shiftproof.worker.ipc import DUMP_STACKS, Kind, tell
from shiftproof.worker.logs import entry, log_to
from shiftproof.worker.processes import when_orphaned

log = logging.getLogger("shiftproof.worker.executor.child")

# A slow leak ends here.
_MAX_RUNS = 100


class _ToWorker(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(Kind.LOG, entry(record))


def main() -> None:
    orders: SimpleQueue[bytes] = SimpleQueue()
    when_orphaned(lambda: os.killpg(os.getpid(), signal.SIGKILL), on_line=orders.put)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    # If every process is told to stop, a loader's death would end the run before its checkpoint.
    os.register_at_fork(
        after_in_child=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    )
    faulthandler.enable()
    faulthandler.register(DUMP_STACKS)
    log_to(_ToWorker())
    try:
        settings = load_settings()
        artifacts = Artifacts(settings.artifacts_url)
        if "--probe" not in sys.argv:
            artifacts.insist_on_mark()
        tell(Kind.READY, _warm_up(settings))
    except Exception as error:
        foreseen = isinstance(error, ShiftproofError)
        log.error("The worker cannot start its runs", exc_info=not foreseen)
        tell(Kind.UNFIT, str(error) if foreseen else f"{type(error).__name__}: {error}")
    else:
        _work(settings, artifacts, orders, stopping)


def _warm_up(settings: Settings) -> str:
    """Load what every run needs, before the worker claims one. Returns the device's name."""
    import torch

    import shiftproof.worker.executor.attempt  # noqa: F401
    from shiftproof.worker.context.devices import require_device
    from shiftproof.worker.executor.compatibility import incompatibility

    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports torch's compiler
    gc.freeze()
    try:
        device = require_device(settings.device)
    except (ShiftproofError, RuntimeError) as error:
        if cause := incompatibility():
            raise ShiftproofError(cause) from error
        raise
    if device == "cpu" and settings.device == "auto" and (cause := incompatibility()):
        log.warning("%s", cause)
    return device


def _work(
    settings: Settings, artifacts: Artifacts, orders: SimpleQueue[bytes], stopping: threading.Event
) -> None:
    from shiftproof.worker.context.devices import release_memory
    from shiftproof.worker.context.run_context import RunContext
    from shiftproof.worker.executor.attempt import attempt

    database = Database(settings.database_url)
    pulse = partial(tell, Kind.ALIVE)
    for count in range(1, _MAX_RUNS + 1):
        claim = Claim(**json.loads(orders.get()))
        sound = attempt(RunContext(claim, settings, database, artifacts, stopping, pulse))
        if stopping.is_set():  # its checkpoint is written, and the worker records the rest
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        if not sound or count == _MAX_RUNS:
            tell(Kind.DONE, False)
            return
        release_memory()
        tell(Kind.DONE, True)


if __name__ == "__main__":
    main()
