"""A worker that `shiftproof serve` or `shiftproof run` started, and that ends when they do."""

import os
import signal
import sys

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.settings import load_settings
from shiftproof.worker.processes import when_orphaned
from shiftproof.worker.supervisor.app import run_worker

if __name__ == "__main__":
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        sys.exit(run_worker(load_settings(), embedded=True))
    except ShiftproofError as error:
        sys.exit(f"Error: {error}")
