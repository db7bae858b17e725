"""Check uploaded models as they come, beside the runs: a run may hold its slot for hours."""

import logging
import os
import subprocess
import threading
from contextlib import suppress
from time import monotonic

from sqlalchemy.exc import DBAPIError

from shiftproof.core.errors import operator_command
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError
from shiftproof.store.db.database import Database, explain
from shiftproof.store.models import uploaded_models
from shiftproof.store.settings import Settings
from shiftproof.worker.processes import kill_group, spawn, told_to_stop

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LEASE_SECONDS = 30
_LONGEST_SECONDS = 600


def check_uploads_forever(
    settings: Settings, database: Database, stopping: threading.Event
) -> None:
    while not stopping.wait(_POLL_SECONDS):
        try:
            if model_id := uploaded_models.claim(database, _LEASE_SECONDS):
                check_in_subprocess(settings, database, model_id, stopping)
        except DBAPIError as error:
            log.warning(explain(error))
        except ArtifactsError as error:
            log.warning("%s", error)
        except Exception:  # if this thread ended, no upload would be checked any more
            log.exception("Checking an uploaded model failed")


def check_in_subprocess(
    settings: Settings, database: Database, model_id: str, stopping: threading.Event
) -> None:
    """Check an upload in a process of its own, on the CPU, so that a bad file can end no run."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    process = spawn("shiftproof.worker.pipeline.upload_check", model_id, environment=environment)
    deadline = monotonic() + _LONGEST_SECONDS
    try:
        while process.poll() is None and monotonic() < deadline and not stopping.is_set():
            with suppress(DBAPIError):
                uploaded_models.renew(database, model_id, _LEASE_SECONDS)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    finally:
        kill_group(process)
    if process.returncode == os.EX_TEMPFAIL:
        raise ArtifactsError(
            f"Model {model_id} is stored, but the database or the artifact store failed during its "
            "check. A worker checks it once they are back; "
            f"`{operator_command('doctor', service='worker')}` says what is wrong."
        )
    if process.returncode and not told_to_stop(process, stopping):
        cause = (
            f"the worker could not check it: its process ended with status {process.returncode}, "
            f"as it does for want of memory or after {_LONGEST_SECONDS} s. The worker's log has "
            "more. Add the model again, with no optimiser state in the file."
        )
        uploaded_models.refuse(database, Artifacts(settings.artifacts_url), model_id, cause)
