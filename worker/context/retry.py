"""Sit out a restart of the database or the artifact store, rather than lose work to it."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import OperationalError

from shiftproof.store.artifacts.storage import ArtifactsError
from shiftproof.store.db.database import explain, is_full

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PATIENCE = 600
_LONGEST_PAUSE = 10.0


def with_retry(call: Callable[[], Result]) -> Result:
    deadline, pause = time.monotonic() + _PATIENCE, 0.25
    while time.monotonic() < deadline:
        try:
            return call()
        except OperationalError as error:
            if is_full(error):
                raise
            log.warning(explain(error))
        except ArtifactsError as error:
            log.warning("%s", error)
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return call()
