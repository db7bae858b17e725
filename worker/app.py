"""The Celery worker. Its one task takes runs from the database until none is left."""

import logging
import threading
from pathlib import Path

from celery.signals import setup_logging, worker_shutting_down
from sqlalchemy.exc import OperationalError

from shiftproof.core.errors import require_numeric_stack
from shiftproof.store import runs
from shiftproof.store.artifacts import Artifacts
from shiftproof.store.broker import WAKE_TASK, Broker, make_celery
from shiftproof.store.database import Database, explain
from shiftproof.store.schema import require_current
from shiftproof.store.settings import Settings
from shiftproof.worker.logs import configure_logging
from shiftproof.worker.reconcile import Reconciler
from shiftproof.worker.supervise import supervise

log = logging.getLogger(__name__)


def check_can_work(settings: Settings) -> None:
    """What would fail every run should stop the worker from starting."""
    require_numeric_stack()
    Artifacts(settings.artifacts_url).require_writable()


def run_worker(settings: Settings, heartbeat_file: Path | None = None) -> int:
    """Work until SIGTERM or SIGINT, and return the exit status."""
    check_can_work(settings)
    configure_logging()
    database = Database(settings.database_url)
    require_current(database)
    app = make_celery(settings.broker_url, consumer=True)
    stopping, busy = threading.Event(), threading.Event()

    @app.task(name=WAKE_TASK)
    def wake() -> None:
        busy.set()
        try:
            while not stopping.is_set() and (
                claim := runs.claim_next(database, settings.lease_seconds)
            ):
                supervise(claim, database, settings, stopping)
        except OperationalError as error:  # the reconciler wakes a worker once it is back
            log.warning(explain(error))
        finally:
            busy.clear()

    worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    setup_logging.connect(lambda **_: None, weak=False)  # a receiver stops Celery doing its own
    reconciler = Reconciler(database, Broker(settings.broker_url), settings, busy, heartbeat_file)
    threading.Thread(target=reconciler.run, args=[stopping], daemon=True).start()

    # A prefork task never learns of a shutdown, and the solo pool gets messages redelivered.
    worker = app.Worker(
        pool="threads",
        concurrency=1,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    log.info("The worker is waiting for runs")
    try:
        worker.start()
    finally:
        stopping.set()
    return int(worker.exitcode or 0)
