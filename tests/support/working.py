"""A worker's job, within the test's own process."""

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.queue.claims import claim_next
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.executor.attempt import attempt


def work(settings, database):
    """Do every run that can be claimed."""
    while claim := claim_next(database, 600):
        attempt(RunContext(claim, settings, database, Artifacts(settings.artifacts_url)))
