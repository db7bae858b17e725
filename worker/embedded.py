"""A worker that `shiftproof serve` or `shiftproof run` started, and that ends when they do."""

import os
import signal
import sys

from shiftproof.store.settings import load_settings
from shiftproof.worker.app import run_worker
from shiftproof.worker.processes import when_orphaned

if __name__ == "__main__":
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    sys.exit(run_worker(load_settings()))
