"""The worker. Its slots take runs from the database, and its one Celery task wakes them."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from celery.signals import setup_logging
from celery.worker import state as celery_state
from sqlalchemy.exc import DBAPIError, OperationalError

from shiftproof.core.errors import ShiftproofError, require_numeric_stack
from shiftproof.store.artifacts.ownership import open_store
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database, explain
from shiftproof.store.db.migration import require_current
from shiftproof.store.queue import workers
from shiftproof.store.queue.broker import WAKE_TASK, Broker, make_celery
from shiftproof.store.settings import Settings
from shiftproof.worker.logs import configure_logging
from shiftproof.worker.supervisor.gpus import devices
from shiftproof.worker.supervisor.idle import IdleWatch
from shiftproof.worker.supervisor.local_datasets import LocalDatasets, drop_stale_copies
from shiftproof.worker.supervisor.reconcile import Reconciler
from shiftproof.worker.supervisor.shutdown import (
    Exit,
    Shutdown,
    never_worked,
    on_stop_signals,
    unfit_for_long,
)
from shiftproof.worker.supervisor.slots import Device, Host, Slot
from shiftproof.worker.supervisor.supervise import STOP_SECONDS
from shiftproof.worker.supervisor.upload_checker import check_uploads_forever

log = logging.getLogger(__name__)


def check_can_work(settings: Settings) -> None:
    """Refuse to start the worker with a fault that would fail every run."""
    require_numeric_stack()
    Artifacts(settings.artifacts_url).require_writable()


def run_worker(
    settings: Settings,
    heartbeat_file: Path | None = None,
    *,
    until_idle: bool = False,
    embedded: bool = False,
) -> int:
    """Work until a signal, or until nothing is left, and return the exit status.

    With `until_idle`, 0 means that nothing is left, and EX_TEMPFAIL that something may be. An
    `embedded` worker waits for a lost GPU: its command would start it again on the CPU.
    """
    interrupted = os.EX_TEMPFAIL if until_idle else 0
    on_stop_signals(lambda _: sys.exit(interrupted))  # it holds no run yet
    configure_logging(settings.log_format)
    shutdown = Shutdown()
    try:
        host = _open(settings, shutdown.stopping)
    except OperationalError as error:
        if not until_idle:
            raise
        log.error(explain(error))
        return os.EX_TEMPFAIL
    found = [Device(*each) for each in devices(settings.device).items()]
    slots = [Slot(host, each, share) for each in found for share in range(settings.runs_per_device)]
    verdicts: list[Callable[[], Exit | None]] = [partial(never_worked, slots)]
    verdicts += [] if embedded else [partial(unfit_for_long, slots)]
    # A worker that never waits for work has no use for the broker.
    broker = None if until_idle else Broker(settings.broker_url)

    on_stop_signals(lambda name: shutdown.request(Exit(interrupted, f"it received {name}")))
    threads = [_start(slot.serve) for slot in slots]
    threads.append(_start(Reconciler(host, broker, slots, heartbeat_file).run))
    _start(lambda: check_uploads_forever(settings, host.database, host.stopping))
    _start(lambda: _watch_datasets(host))
    if until_idle:
        _start((idle := IdleWatch(host, slots)).run)
        verdicts.append(idle.verdict)
    watching = _start(lambda: _await_shutdown(shutdown, verdicts, slots))
    log.info("The worker is waiting for runs on %s", ", ".join(each.name for each in found))
    try:
        if broker:
            _consume(host, slots)
        while watching.is_alive():  # a join would hold up a signal that another thread caught
            time.sleep(0.05)
    finally:
        shutdown.request(shutdown.exit)
        _join(threads, STOP_SECONDS + 5)
        _join([_start(lambda: _deregister(host, slots))], 5)
    status, reason = shutdown.exit
    if status == 1:
        raise ShiftproofError(reason)
    log.log(logging.WARNING if status else logging.INFO, "The worker has stopped: %s", reason)
    return status


def _open(settings: Settings, stopping: threading.Event) -> Host:
    check_can_work(settings)
    host = Host(settings, Database(settings.database_url), LocalDatasets(settings.data), stopping)
    require_current(host.database)
    open_store(settings, host.database)
    host.holdings.refresh()
    return host


def _consume(host: Host, slots: Sequence[Slot]) -> None:
    """Take the broker's messages until the worker stops."""
    app = make_celery(host.settings.broker_url, consumer=True)

    @app.task(name=WAKE_TASK)
    def wake() -> None:
        """Wake the slots, and wait for a free one, so that another host gets the next message."""
        for slot in slots:
            slot.wake()
        while not any(slot.idle.is_set() for slot in slots) and not host.stopping.wait(0.05):
            pass

    setup_logging.connect(lambda **_: None, weak=False)  # a receiver stops Celery doing its own
    # A prefork task never learns of a shutdown, and the solo pool gets messages redelivered.
    worker: Any = app.Worker(
        pool="threads",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    worker.install_platform_tweaks = lambda _: None  # it would replace the signals' handlers
    worker.start()
    if not host.stopping.is_set():
        raise ShiftproofError("The worker has lost the broker. Its log says how.")


def _await_shutdown(
    shutdown: Shutdown, verdicts: Sequence[Callable[[], Exit | None]], slots: Sequence[Slot]
) -> None:
    while not shutdown.stopping.wait(0.2):
        for cause in filter(None, (verdict() for verdict in verdicts)):
            shutdown.request(cause)
    # As Celery's own handler asks for a warm shutdown.
    celery_state.should_stop = 0  # type: ignore[assignment]
    for slot in slots:
        slot.wake()


def _watch_datasets(host: Host) -> None:
    """Watch the datasets in a thread of its own, since a network disk can hang."""
    while not host.stopping.wait(1):
        try:
            host.holdings.refresh()
            with suppress(DBAPIError):  # the reconciler reports an outage
                drop_stale_copies(host.database, host.settings.cache)
        except Exception:
            log.exception("Looking for datasets failed")


def _deregister(host: Host, slots: Sequence[Slot]) -> None:
    with suppress(DBAPIError):
        workers.deregister(host.database, [slot.id for slot in slots])


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _join(threads: Sequence[threading.Thread], seconds: float) -> None:
    """Wait for the threads, but not for ever: the database may be frozen."""
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
