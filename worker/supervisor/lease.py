"""Keep a claim alive."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from shiftproof.store.db.database import Database, explain
from shiftproof.store.queue import runs
from shiftproof.store.queue.runs import Claim, LeaseLostError

log = logging.getLogger(__name__)

# A heartbeat is also how a worker learns of a cancellation.
MAX_INTERVAL = 2.0


@contextmanager
def heartbeat(
    database: Database, claim: Claim, lease_seconds: float, also: Callable[[], None]
) -> Iterator[threading.Event]:
    """Renew the lease in a thread of its own. The event is set if the claim is lost."""
    lost, done = threading.Event(), threading.Event()

    def beat() -> None:
        while not done.wait(min(lease_seconds / 4, MAX_INTERVAL)):
            try:
                runs.renew(database, claim, lease_seconds)
                also()
            except LeaseLostError:
                lost.set()
                return
            except DBAPIError as error:
                log.warning(explain(error))
            except Exception:  # if this thread ended, a healthy run would lose its lease
                log.exception("Renewing the lease failed")

    # Never joined: a frozen database must not keep the worker from stopping the child.
    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield lost
    finally:
        done.set()
