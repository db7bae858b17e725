"""Keep one worker on each of this machine's devices, for as long as a command lasts."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

from filelock import Timeout

from shiftproof.cli.local.embedded import lock
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest
from shiftproof.store.settings import Settings
from shiftproof.worker.processes import kill_group, spawn
from shiftproof.worker.supervisor.app import check_can_work
from shiftproof.worker.supervisor.gpus import devices
from shiftproof.worker.supervisor.supervise import STOP_SECONDS

_SHARED_SETTINGS = ("data", "database_url", "broker_url", "artifacts_url")
_STOP_SECONDS = STOP_SECONDS + 10
# A worker that ends this soon after its start, this often in a row, will never work.
_EARLY_SECONDS = 30
_MAX_EARLY_EXITS = 3


def interrupt_on_termination() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C, so that the same clean-up follows."""
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's background job ignores SIGINT
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup's wish stands
        signal.signal(signal.SIGHUP, signal.default_int_handler)


class LocalWorkers:
    """A device that another command on this home is serving is left to it, until it ends."""

    def __init__(self, settings: Settings, log: Path | None = None) -> None:
        check_can_work(settings)
        self._log = log
        self._slots = [_Slot(settings, *device, log) for device in devices(settings.device).items()]
        for slot in self._slots:
            slot.refuse_other_settings()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._tend, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for slot in self._slots:
            slot.ask_to_stop()
        deadline = time.monotonic() + _STOP_SECONDS
        for slot in self._slots:
            slot.finish(deadline)

    def require_working(self) -> None:
        if any(slot.early_exits >= _MAX_EARLY_EXITS for slot in self._slots):
            raise ShiftproofError(f"The worker keeps ending at its start. See {self._log}.")

    def _tend(self) -> None:
        while not self._stopping.is_set():
            for slot in self._slots:
                slot.tend()
            self._stopping.wait(1)


class _Slot:
    def __init__(
        self, settings: Settings, device: str, visible: str | None, log: Path | None
    ) -> None:
        self.early_exits = 0
        self._lock = lock(settings, f"worker-{device.replace('/', '-')}")
        self._environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        self._log = log
        self._process: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        # Hashed, since a URL may hold a password.
        self._settings = {name: digest(str(getattr(settings, name))) for name in _SHARED_SETTINGS}
        self._holders_settings = Path(self._lock.lock_file).with_suffix(".json")

    def refuse_other_settings(self) -> None:
        """Refuse to share another command's worker if it has other data or another queue."""
        with suppress(Timeout), self._lock.acquire(timeout=0.2):
            return
        try:
            theirs = json.loads(self._holders_settings.read_text())
        except (FileNotFoundError, ValueError):  # the holder is only just starting
            return
        if names := [name for name, ours in self._settings.items() if theirs.get(name) != ours]:
            raise ShiftproofError(
                f"Another shiftproof command is using this home with another "
                f"SHIFTPROOF_{names[0].upper()}. Use the same value, or stop that command, or set "
                "SHIFTPROOF_HOME to another folder."
            )

    def tend(self) -> None:
        if self._process is None:
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                return
            self._holders_settings.write_text(json.dumps(self._settings))
        elif self._process.poll() is None:
            return
        else:
            kill_group(self._process)
            early = time.monotonic() - self._started < _EARLY_SECONDS
            self.early_exits = self.early_exits + 1 if early else 0
        with self._log.open("ab") if self._log else nullcontext() as output:
            self._process = spawn(
                "shiftproof.worker.supervisor.embedded",
                environment=os.environ | self._environment,
                output=output,
            )
        self._started = time.monotonic()

    def ask_to_stop(self) -> None:
        if self._process is not None:
            self._process.terminate()

    def finish(self, deadline: float) -> None:
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(max(0, deadline - time.monotonic()))
            kill_group(self._process)
            self._lock.release()
