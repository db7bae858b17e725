"""Perform a claimed run, and record how it ended."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from sqlalchemy.exc import DBAPIError

from shiftproof.core.chunks import is_out_of_memory
from shiftproof.core.errors import ShiftproofError, operator_command
from shiftproof.store.artifacts.storage import FULL, ArtifactsError
from shiftproof.store.datasets import queries as datasets
from shiftproof.store.db.database import explain, is_full
from shiftproof.store.queue import runs
from shiftproof.store.queue.runs import LeaseLostError
from shiftproof.worker.context.devices import others_hold_the_gpu
from shiftproof.worker.context.retry import with_retry
from shiftproof.worker.context.run_context import RequeueError, RunContext
from shiftproof.worker.pipeline.run import perform

log = logging.getLogger(__name__)

_MACHINE_FAULT = re.compile(r"DataLoader worker \(pid|CUDA error|CUBLAS_STATUS|CUDNN_STATUS")


def attempt(job: RunContext) -> bool:
    """Do one attempt at a run, and return whether the process is fit for another."""
    job.database.hold_reserve()
    try:
        with datasets.known(job.database):
            perform(job)
    except LeaseLostError:
        log.info("Stopped: the run was cancelled, or has gone to another worker")
    except Exception as error:
        if job.stopping.is_set():  # only the worker knows whether it was the one to ask
            with suppress(DBAPIError):
                job.record_provenance()
            return False
        if full := _full_disk(error):
            job.database.release_reserve()
        record = _verdict(job, error, full)
        with suppress(LeaseLostError):
            with suppress(DBAPIError):
                job.record_provenance()
            with_retry(record)
        # The next child checks the device and the artifacts, and the worker its data.
        suspect = isinstance(error, RequeueError | ArtifactsError)
        return isinstance(error, ShiftproofError) and not suspect
    else:
        log.info("Succeeded")
    return not job.stopping.is_set()


def _verdict(job: RunContext, error: Exception, full: str | None) -> Callable[[], None]:
    """Decide how an error ends the attempt. A run fails only for what would happen again."""
    run = job.database, job.claim
    if isinstance(error, RequeueError):
        log.warning("Handed back: %s", error)
        return partial(runs.requeue, *run, str(error))
    sharing = job.settings.runs_per_device > 1 and not job.claim.alone
    if sharing and is_out_of_memory(error):
        cause = "it ran out of memory on a shared device, and waits for a whole one"
        log.warning("Handed back: %s", cause)
        return partial(runs.requeue, *run, cause, alone=True)
    if is_out_of_memory(error) and others_hold_the_gpu():
        cause = "other programs hold most of the GPU's memory"
        log.warning("Handed back: %s", cause)
        return partial(runs.requeue, *run, cause)

    foreseen = isinstance(error, ShiftproofError)
    cause = str(error) if foreseen else _describe(error, job.stage)
    if full:
        cause = (
            f"{full} {runs.FULL_DISK} while {job.stage}. Nothing stored is damaged. "
            f"Free some space (`{operator_command('clean')}` may help), then retry the experiment."
        )
    elif _is_the_machines_fault(error):
        log.error("Crashed: %s", cause, exc_info=not foreseen)
        return partial(runs.crashed, *run, cause.rstrip("."))
    log.error("Failed: %s", cause, exc_info=not (foreseen or full))
    return partial(runs.fail, *run, cause)


def _full_disk(error: Exception) -> str | None:
    if is_full(error):
        return "The database's disk"
    if isinstance(error, OSError) and error.errno in FULL:
        return f"The disk that holds {error.filename}" if error.filename else "The disk"
    return None


def _is_the_machines_fault(error: Exception) -> bool:
    if is_out_of_memory(error, for_certain=True):
        return False
    said = isinstance(error, RuntimeError) and _MACHINE_FAULT.search(str(error))
    # A loader that dies in the middle of handing over a batch breaks the connection.
    kinds = DBAPIError, ArtifactsError, torch.AcceleratorError, ConnectionError, EOFError
    return bool(said) or isinstance(error, kinds)


def _describe(error: Exception, stage: str) -> str:
    cure = ""
    if is_out_of_memory(error):
        halving = ", or set train.precision to bfloat16" * (stage == "training")
        cure = f" Lower train.batch_size or train.image_size{halving}."
    return f"{type(error).__name__} while {stage}: {_message(error)}{cure}"


def _message(error: Exception) -> str:
    if isinstance(error, DBAPIError):
        return explain(error)
    # An error from a loader process carries that process's whole traceback.
    lines = str(error).strip().splitlines() or [""]
    return lines[-1] if "Original Traceback" in str(error) else " ".join(lines)
