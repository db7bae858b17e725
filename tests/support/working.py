"""A worker's job, within the test's own process."""

from shiftproof.store.artifacts import Artifacts
from shiftproof.store.queue import claim_next
from shiftproof.worker.attempt import attempt
from shiftproof.worker.job import Job


def work(settings, database):
    """Do every run that can be claimed."""
    while claim := claim_next(database, 600):
        attempt(Job(claim, settings, database, Artifacts(settings.artifacts_url)))
