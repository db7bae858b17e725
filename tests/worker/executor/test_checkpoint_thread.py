"""Checkpoints are stored on a thread, and nothing that they promise is lost by it."""

import errno
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
import torch
from sqlalchemy import select

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.store.queue.runs import LeaseLostError
from shiftproof.worker.context.run_context import RequeueError, RunContext
from support.samples import quick_spec

WORK = "some work"
FULL_DISK = OSError(errno.ENOSPC, "No space left on device")


class HeldStore(Artifacts):
    """Takes no file until it is let go, and can then fail."""

    def __init__(self, url):
        super().__init__(url)
        self.entered, self.free, self.error, self.puts = (
            threading.Event(),
            threading.Event(),
            None,
            0,
        )

    def put(self, prefix, content):
        self.puts += 1
        self.entered.set()
        assert self.free.wait(60), "the work waited for its checkpoint, or the test never did"
        if self.error:
            raise self.error
        return super().put(prefix, content)


@pytest.fixture
def job(api, settings, database, monkeypatch):
    """A run whose store is let go only once the run waits for its thread."""
    api.post("/experiments", json=quick_spec())
    store = HeldStore(settings.artifacts_url)

    def freeing(wait):
        return lambda *given, **named: (store.free.set(), wait(*given, **named))[1]

    monkeypatch.setattr(Future, "result", freeing(Future.result))
    monkeypatch.setattr(ThreadPoolExecutor, "shutdown", freeing(ThreadPoolExecutor.shutdown))
    eager = settings.model_copy(update={"checkpoint_seconds": 0})
    job = RunContext(claim_next(database, 600), eager, database, store)
    job.begin("training")
    return job


def offer(checkpointer, step, *, milestone=False):
    checkpointer.reached(lambda: {"steps_taken": step}, milestone=milestone)


def pointers(job):
    with job.database.read() as connection:
        return connection.scalars(select(tables.checkpoints.c.artifact)).all()


def test_the_work_goes_on_and_changes_nothing_in_the_checkpoint(job):
    weights = torch.zeros(3)
    with job.resumable(WORK) as checkpointer:
        checkpointer.reached(lambda: {"weights": weights}, milestone=True)
        weights += 1
        assert job.artifacts.entered.wait(60)
        offer(checkpointer, 2)
        job.advance(0.5)
        assert (job.artifacts.puts, pointers(job)) == (1, [])
        checkpointer.wait()
        assert checkpointer.recall()["weights"].tolist() == [0, 0, 0]


def test_a_milestone_waits_its_turn_and_replaces_the_one_before(job):
    with job.resumable(WORK) as checkpointer:
        for step in (1, 2):
            offer(checkpointer, step, milestone=True)
        checkpointer.wait()
        assert checkpointer.recall() == {"steps_taken": 2}
        assert [file.name for file in job.artifacts.listed()] == pointers(job)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_stop_ends_with_the_last_state_stored(job, steps):
    with job.resumable(WORK) as checkpointer:
        for step in range(1, steps + 1):
            offer(checkpointer, step)
        job.stopping.set()
        with pytest.raises(RequeueError):
            job.advance(0.5)
        assert checkpointer.recall() == {"steps_taken": steps}


def test_a_checkpoint_in_flight_does_not_outlast_the_finished_work(job):
    with job.resumable(WORK) as checkpointer:
        offer(checkpointer, 1, milestone=True)
    assert job.artifacts.puts == 1
    assert (pointers(job), list(job.artifacts.listed())) == ([], [])


def test_a_checkpoint_in_flight_is_stored_before_a_failure_is_recorded(job):
    def fail():
        with job.resumable(WORK) as checkpointer:
            offer(checkpointer, 1, milestone=True)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert len(pointers(job)) == 1


@pytest.mark.parametrize("noticed_by", ["progress", "milestone", "stop", "end"])
@pytest.mark.parametrize("fault", [OSError, LeaseLostError])
def test_the_threads_error_reaches_the_run(job, fault, noticed_by, monkeypatch):
    monkeypatch.setattr(runs, "note", lambda *_, **__: None)  # it would find the lease lost, too
    went_on = []

    def work():
        with job.resumable(WORK) as checkpointer:
            offer(checkpointer, 1, milestone=True)
            if fault is OSError:
                job.artifacts.error = FULL_DISK
            else:
                runs.requeue(job.database, job.claim, "given to another worker")
            if noticed_by == "milestone":
                offer(checkpointer, 2, milestone=True)
            elif noticed_by == "stop":
                job.stopping.set()
                job.advance(0.5)
            elif noticed_by == "progress":
                checkpointer.close()
                job.advance(0.5)
            went_on.append(True)

    with pytest.raises(fault):
        work()
    assert bool(went_on) == (noticed_by == "end")
    assert pointers(job) == []
