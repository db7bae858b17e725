"""A place for one run at a time: a device, or a share of one."""

import logging
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from time import monotonic
from typing import Any

from sqlalchemy.exc import DBAPIError

from shiftproof.core.text.names import storable
from shiftproof.store.db.database import Database, explain
from shiftproof.store.db.tables import now
from shiftproof.store.queue import claims
from shiftproof.store.queue.claims import ClaimingWorker
from shiftproof.store.queue.runs import Claim
from shiftproof.store.queue.workers import host_name
from shiftproof.store.redaction import redact
from shiftproof.store.settings import Settings
from shiftproof.worker.processes import told_to_stop
from shiftproof.worker.supervisor.child_process import START_SECONDS, ChildProcess
from shiftproof.worker.supervisor.gpus import CPU
from shiftproof.worker.supervisor.local_datasets import LocalDatasets
from shiftproof.worker.supervisor.supervise import describe_exit, supervise

log = logging.getLogger(__name__)

# With no message from the broker, an idle slot looks at the queue this often.
_POLL_SECONDS = 2.0
_RETRY_SECONDS = 30
# An idle child holds memory, on the GPU too.
_IDLE_SECONDS = 300
_EXCUSED = 3
_ANY_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Host:
    """What a worker's slots share."""

    settings: Settings
    database: Database
    holdings: LocalDatasets
    stopping: threading.Event


@dataclass
class Device:
    name: str
    # The CUDA_VISIBLE_DEVICES that picks it.
    visible: str | None
    _claims: list[Claim] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def claimed(self, host: Host, worker_id: str) -> Iterator[Claim | None]:
        claim = None
        with self._lock:
            if not any(each.alone for each in self._claims):
                claimant = ClaimingWorker(worker_id, host.holdings.sizes, bool(self._claims))
                claim = claims.claim_next(host.database, host.settings.lease_seconds, claimant)
            self._claims += [claim] if claim else []
        try:
            yield claim
        finally:
            if claim:
                self._claims.remove(claim)


class Slot:
    def __init__(self, host: Host, device: Device, share: int) -> None:
        self.id = secrets.token_hex(8)
        self.idle = threading.Event()
        # As its child names it. None until one has started.
        self.device_name: str | None = None
        self.problem: str | None = None
        self.unfit_since = monotonic()
        # None while it has a run.
        self._free_since: float | None = monotonic()
        self._host = host
        self._device = device
        self._woken = threading.Event()
        self._runner: ChildProcess | None = None
        # Children in a row that ended before their time.
        self._mishaps = 0
        self._row = {
            "id": self.id,
            "host": host_name(),
            "data_root": storable(str(host.settings.data)),
            "place": f"{device.name}/{share}" if share else device.name,
            "version": version("shiftproof"),
            "started_at": now(),
        }

    @property
    def idle_seconds(self) -> float:
        """How long it has had no run."""
        return 0 if (since := self._free_since) is None else monotonic() - since

    def row(self) -> dict[str, Any]:
        datasets = self._host.holdings.summaries
        return self._row | {
            "device": self.device_name,
            "problem": self.problem,
            "datasets": datasets,
        }

    def wake(self) -> None:
        self.idle.clear()
        self._woken.set()

    def serve(self) -> None:
        """Take runs until the worker stops."""
        while not self._host.stopping.is_set():
            self._woken.clear()
            try:
                if self._take_a_run():
                    continue
            except DBAPIError as error:
                log.warning(explain(error))
            except Exception:  # if this thread ended, the device would lie idle
                log.exception("Taking a run failed")
            if self.problem:
                self._host.stopping.wait(_RETRY_SECONDS)
            elif not self._host.stopping.is_set():
                self.idle.set()
                self._woken.wait(_POLL_SECONDS)
        self._retire()

    def _take_a_run(self) -> bool:
        host = self._host
        if self.device_name is None or self.problem:
            self._ready_runner()
        if not claims.any_ready(host.database, ClaimingWorker(datasets=host.holdings.sizes)):
            if self._runner and monotonic() - self._runner.last_sign > _IDLE_SECONDS:
                self._retire()
            if claims.any_ready(
                host.database,
                ClaimingWorker(datasets=dict.fromkeys(host.holdings.sizes, _ANY_SIZE)),
            ):
                host.holdings.refresh(in_doubt=True)  # its copy may have grown since the last look
            return False
        if self.problem or (runner := self._ready_runner()) is None:
            return False
        with self._device.claimed(host, self.id) as claim:
            if claim is None:
                return False
            self.idle.clear()
            self._free_since = None
            try:
                supervise(claim, runner, host.database, host.settings, host.stopping)
            finally:
                self._free_since = monotonic()
        self._mishaps = 0 if runner.ready else self._mishaps + 1
        if self._mishaps and not host.stopping.is_set():
            host.holdings.refresh(at_once=True)  # the data may be what went wrong
        if self._mishaps > _EXCUSED:  # a sick host must not race the healthy ones for the queue
            host.stopping.wait(min(2 ** (self._mishaps - _EXCUSED), _RETRY_SECONDS))
        return True

    def _ready_runner(self) -> ChildProcess | None:
        """Return a child that is known to work, so that a broken host fails no run."""
        if self._runner and self._runner.ready:
            return self._runner
        self._retire()
        runner = self._runner = ChildProcess(self.id, self._environment())
        while not runner.wait(0.1) and not self._host.stopping.is_set():
            if monotonic() - runner.last_sign > START_SECONDS:
                runner.problem = f"its process did not start within {START_SECONDS} s"
                break
        if runner.ready and not self._host.stopping.is_set():
            self.device_name, self.problem = runner.device, None
            return runner
        self._retire()
        status = runner.process.returncode
        self._mishaps += 1
        excused = status == -signal.SIGKILL and not runner.problem and self._mishaps <= _EXCUSED
        if not excused and not told_to_stop(runner.process, self._host.stopping):
            if not self.problem:
                self.unfit_since = monotonic()
            self.problem = redact(runner.problem or describe_exit(status))
            log.error("No runs are taken on %s: %s", self._row["place"], self.problem)
        return None

    def _environment(self) -> dict[str, str]:
        visible = self._device.visible
        environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        if self.device_name not in (None, CPU):  # a lost GPU must not become a slow CPU
            environment["SHIFTPROOF_DEVICE"] = "cuda"
        return environment

    def _retire(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None
