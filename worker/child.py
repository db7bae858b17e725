"""The process that performs one run, and records how it ended."""

import logging
import os
import signal
import sys
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from shiftproof.core.errors import ShiftproofError
from shiftproof.store import runs
from shiftproof.store.artifacts import Artifacts
from shiftproof.store.database import Database
from shiftproof.store.runs import Claim, LeaseLostError
from shiftproof.store.settings import load_settings
from shiftproof.worker.job import Job, patiently
from shiftproof.worker.logs import configure_logging
from shiftproof.worker.processes import when_orphaned

log = logging.getLogger("shiftproof.worker.child")


def attempt(job: Job) -> None:
    claim = job.claim
    try:
        # Imported here, so that a broken installation of torch fails the run with its cause.
        from shiftproof.worker.pipeline import perform

        perform(job)
    except (LeaseLostError, OperationalError):
        raise  # not the run's fault
    except Exception as error:
        foreseen = isinstance(error, ShiftproofError)
        cause = str(error) if foreseen else _describe(error, job.stage)
        log.error("Run %s: %s", claim.run_id, cause, exc_info=not foreseen)
        patiently(lambda: runs.fail(job.database, claim, cause))
    else:
        log.info("Run %s: succeeded", claim.run_id)


def _describe(error: Exception, stage: str) -> str:
    # An error from a loader process carries that process's whole traceback.
    lines = str(error).strip().splitlines() or [""]
    message = lines[-1] if "Original Traceback" in str(error) else " ".join(lines)
    short_of_memory = "memory" in f"{type(error).__name__} {message}".lower()
    cure = " Lower train.batch_size or train.image_size." if short_of_memory else ""
    return f"{type(error).__name__} while {stage}: {message}{cure}"


def main(run_id: str, number: str) -> None:
    when_orphaned(lambda: os.killpg(os.getpid(), signal.SIGKILL))
    configure_logging()
    settings = load_settings()
    database, artifacts = Database(settings.database_url), Artifacts(settings.artifacts_url)
    with suppress(LeaseLostError):
        attempt(Job(Claim(run_id, int(number)), settings, database, artifacts))


if __name__ == "__main__":
    main(*sys.argv[1:])
