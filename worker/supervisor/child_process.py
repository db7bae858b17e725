"""The worker's hold on a child process. A crash ends with the child, and a new one is started."""

import json
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from time import monotonic
from typing import IO, Any

from shiftproof.store.queue.runs import Claim
from shiftproof.worker import ipc
from shiftproof.worker.ipc import Kind
from shiftproof.worker.logs import entry
from shiftproof.worker.processes import kill_group, spawn
from shiftproof.worker.supervisor.run_log import RunLog

START_SECONDS = 600
_CHILD_DEFAULTS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    # By default idle OpenMP threads spin for long enough to starve a worker on the same cores.
    "GOMP_SPINCOUNT": "1000",
}
_LONGEST_LINE = 2**20


class ChildProcess:
    def __init__(
        self, worker_id: str, environment: Mapping[str, str], *, probe: bool = False
    ) -> None:
        """Start the child. A probe only shows that the device works, and is given no run."""
        self.device: str | None = None
        self.problem: str | None = None
        # Set when it is ready, has finished its run, or has ended.
        self.free = threading.Event()
        self.reusable = False
        self.last_sign = monotonic()
        self.transcript = RunLog()
        self._worker_id = worker_id
        self._claim: Claim | None = None
        self.process = spawn(
            "shiftproof.worker.executor.child",
            *["--probe"] * probe,
            environment=_CHILD_DEFAULTS | os.environ | dict(environment),
            output=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()

    @property
    def ready(self) -> bool:
        return self.reusable and self.process.poll() is None

    def wait(self, seconds: float) -> bool:
        """Wait, and return whether it is free. A loader may keep a dead child's output open."""
        return self.free.wait(seconds) or self.process.poll() is not None

    def give(self, claim: Claim) -> None:
        self._claim, self.transcript, self.last_sign = claim, RunLog(), monotonic()
        self.reusable = False
        self.free.clear()
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # it has just died, which the supervisor will see
            os.write(self.process.stdin.fileno(), json.dumps(asdict(claim)).encode() + b"\n")

    def send(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def close(self) -> None:
        self.reusable = False
        kill_group(self.process)
        self._reader.join(5)

    def log(self, level: int, message: str, logger: str = "shiftproof.worker") -> None:
        """Write a line to the worker's own log, and to the run's."""
        fields: dict[str, Any] = {"worker_id": self._worker_id}
        if self._claim:
            fields |= {"run_id": self._claim.run_id, "attempt": self._claim.attempt}
        source = logging.getLogger(logger)
        record = source.makeRecord(logger, level, "", 0, message, (), None, extra=fields)
        self.transcript.add("{time} {level} {message}".format_map(entry(record)))
        source.handle(record)

    def _read(self, output: IO[bytes]) -> None:
        with output:
            while line := output.readline(_LONGEST_LINE):
                printed, kind, content = ipc.read(line)
                if printed:
                    self.log(logging.WARNING, printed, "shiftproof.worker.executor.child")
                if kind:
                    self._receive(kind, content)

    def _receive(self, kind: Kind, content: Any) -> None:
        if kind == Kind.LOG:
            level = logging.getLevelNamesMapping().get(content["level"], logging.INFO)
            self.log(level, content["message"], content["logger"])
            if not content["logger"].startswith("shiftproof"):
                return  # a library that retries without end is not progress
        self.last_sign = monotonic()
        if kind == Kind.READY:
            self.device, self.reusable = content, True
        elif kind == Kind.UNFIT:
            self.problem = content
        elif kind == Kind.DONE:
            self.reusable = content
        if kind in (Kind.READY, Kind.UNFIT, Kind.DONE):
            self.free.set()
