"""The Celery worker. Its one task wakes its slots, which take runs from the database."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from celery import Celery
from celery.signals import setup_logging, worker_shutting_down
from sqlalchemy.exc import DBAPIError

from shiftproof.core.errors import ShiftproofError, require_numeric_stack
from shiftproof.store.artifacts.ownership import open_store
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import require_current
from shiftproof.store.queue import workers
from shiftproof.store.queue.broker import WAKE_TASK, Broker, make_celery
from shiftproof.store.settings import Settings
from shiftproof.worker.logs import configure_logging
from shiftproof.worker.supervisor.gpus import devices
from shiftproof.worker.supervisor.local_datasets import LocalDatasets, drop_stale_copies
from shiftproof.worker.supervisor.reconcile import Reconciler
from shiftproof.worker.supervisor.slots import Device, Host, Slot
from shiftproof.worker.supervisor.supervise import STOP_SECONDS
from shiftproof.worker.supervisor.upload_checker import check_uploads_forever

log = logging.getLogger(__name__)


def check_can_work(settings: Settings) -> None:
    """Refuse to start the worker with a fault that would fail every run."""
    require_numeric_stack()
    Artifacts(settings.artifacts_url).require_writable()


def run_worker(settings: Settings, heartbeat_file: Path | None = None) -> int:
    """Work until SIGTERM or SIGINT, and return the exit status."""
    check_can_work(settings)
    configure_logging(settings.log_format)
    host = Host(
        settings, Database(settings.database_url), LocalDatasets(settings.data), threading.Event()
    )
    require_current(host.database)
    open_store(settings, host.database)
    host.holdings.refresh()
    found = [Device(*each) for each in devices(settings.device).items()]
    slots = [Slot(host, each, share) for each in found for share in range(settings.runs_per_device)]
    # A prefork task never learns of a shutdown, and the solo pool gets messages redelivered.
    worker = _celery(host, slots).Worker(
        pool="threads",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )

    serving = [_start(slot.serve) for slot in slots]
    reconciling = _start(Reconciler(host, Broker(settings.broker_url), slots, heartbeat_file).run)
    _start(lambda: check_uploads_forever(settings, host.database, host.stopping))
    _start(lambda: _keep_watch(host, slots))
    log.info("The worker is waiting for runs on %s", ", ".join(each.name for each in found))
    try:
        worker.start()
    finally:
        _stop(host, slots)
        for thread in (*serving, reconciling):
            thread.join(STOP_SECONDS + 5)
        with suppress(DBAPIError):
            workers.deregister(host.database, [slot.id for slot in slots])
    if _never_worked(slots):
        raise ShiftproofError(f"The worker cannot work: {slots[0].problem}")
    return int(worker.exitcode or 0)


def _celery(host: Host, slots: Sequence[Slot]) -> Celery:
    app = make_celery(host.settings.broker_url, consumer=True)

    @app.task(name=WAKE_TASK)
    def wake() -> None:
        """Wake the slots, and wait for a free one, so that another host gets the next message."""
        for slot in slots:
            slot.wake()
        while not any(slot.idle.is_set() for slot in slots) and not host.stopping.wait(0.05):
            pass

    worker_shutting_down.connect(lambda **_: _stop(host, slots), weak=False)
    setup_logging.connect(lambda **_: None, weak=False)  # a receiver stops Celery doing its own
    return app


def _keep_watch(host: Host, slots: Sequence[Slot]) -> None:
    """Watch the datasets and slots in a thread of its own, since a network disk can hang."""
    while not host.stopping.wait(1):
        if _never_worked(slots):
            os.kill(os.getpid(), signal.SIGTERM)
            return
        try:
            host.holdings.refresh()
            with suppress(DBAPIError):  # the reconciler reports an outage
                drop_stale_copies(host.database, host.settings.cache)
        except Exception:
            log.exception("Looking for datasets failed")


def _never_worked(slots: Sequence[Slot]) -> bool:
    return all(slot.problem and slot.device_name is None for slot in slots)


def _stop(host: Host, slots: Sequence[Slot]) -> None:
    host.stopping.set()
    for slot in slots:
        slot.wake()


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
