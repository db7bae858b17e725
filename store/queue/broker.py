"""Celery's part: a message names no run, it only tells a worker to look in the database."""

import logging
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from kombu.exceptions import OperationalError as BrokerError
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import OperationalError

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.db.database import SQLITE_LOCK_WAIT

log = logging.getLogger(__name__)

QUEUE = "shiftproof"
WAKE_TASK = "shiftproof.wake"
# A woken worker goes on until nothing is queued, so more messages than workers are no use.
MAX_WAKE_UPS = 16
_SQLITE = "sqla+sqlite:///"


def _is_redis(url: str) -> bool:
    try:
        parts = urlsplit(url)
        database = parts.path.strip("/") or "0"
        return parts.scheme in ("redis", "rediss") and parts.port != 0 and database.isdecimal()
    except ValueError:  # the port is no number
        return False


def make_celery(url: str, *, consumer: bool = False) -> Celery:
    options: dict[str, Any]
    embedded = url.startswith(_SQLITE)
    if embedded:
        # Now, and not on first use: SQLAlchemy fails in other threads while its ORM is half loaded.
        import_module("kombu.transport.sqlalchemy")
        Path(str(make_url(url).database)).parent.mkdir(parents=True, exist_ok=True)
        options = {"connect_args": {"timeout": SQLITE_LOCK_WAIT}}
    elif _is_redis(url):
        # Without these, a request hangs for as long as Redis does.
        options = {} if consumer else {"socket_timeout": 1, "socket_connect_timeout": 1}
    else:
        raise ShiftproofError(
            f"SHIFTPROOF_BROKER_URL must read redis://HOST:PORT/NUMBER or {_SQLITE}FILE."
        )
    app = Celery("shiftproof", set_as_current=consumer)
    app.conf.update(
        # Unlike broker_url, these two do not yield to another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=options if consumer else options | {"max_retries": 0},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        # A busy worker must not sit on a message that an idle one could use. On Redis a late
        # acknowledgement would redeliver long tasks, so each broker gets its own remedy.
        task_acks_late=embedded,
        worker_disable_prefetch=not embedded,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url
        self._app = make_celery(url)

    def wake(self, workers: int = 1) -> None:
        """Send wake-up messages. A failure loses nothing: idle workers also look for runs."""
        try:
            for _ in range(min(workers, MAX_WAKE_UPS)):
                self._app.send_task(WAKE_TASK, ignore_result=True)
        except (BrokerError, OperationalError) as error:
            log.warning("The broker does not answer, so runs may start a little later: %s", error)

    def declare_queue(self) -> bool:
        """Declare the queue, and return whether the broker answers. On SQLite, races can fail."""
        connection: Any
        with self._app.connection_for_write() as connection:
            try:
                connection.default_channel.queue_declare(QUEUE)
            except (BrokerError, *connection.connection_errors):
                return False
            if self._url.startswith(_SQLITE):  # kombu would keep it, and soon have none left
                connection.default_channel.session.close()
        return True

    def prune(self) -> None:
        """Delete delivered messages, which kombu's SQLite transport would keep."""
        if self._url.startswith(_SQLITE):
            engine = create_engine(self._url.removeprefix("sqla+"), poolclass=NullPool)
            with suppress(OperationalError), engine.begin() as connection:  # busy, or still empty
                connection.execute(text("DELETE FROM kombu_message WHERE NOT visible"))

    def close(self) -> None:
        self._app.close()
