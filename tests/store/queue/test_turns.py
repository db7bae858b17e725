"""Whose run goes next, and to which worker."""

from collections import Counter

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.submission import draft
from shiftproof.store.models import cache
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import ClaimingWorker, any_ready, claim_next
from support.samples import folder_spec, planned, quick_spec


def queue(database, first_seed, count, **changes):
    seeds = list(range(first_seed, first_seed + count))
    return draft(planned(quick_spec(seed=seeds, **changes))).store(database)


def serve(database, *, finish):
    claim = claim_next(database, 60)
    experiment_id, _ = runs.assignment(database, claim)
    if finish:
        runs.succeed(database, claim, [])
    return experiment_id


def test_one_worker_goes_round_the_experiments(database):
    sweep = queue(database, 0, 50)
    assert [serve(database, finish=True) for _ in range(3)] == [sweep] * 3
    small, other = queue(database, 100, 2), queue(database, 200, 1)
    served = [serve(database, finish=True) for _ in range(6)]
    assert served == [small, other, sweep, small, sweep, sweep]


def test_slow_runs_do_not_come_to_hold_every_worker(database):
    slow, quick = queue(database, 0, 20), queue(database, 100, 20)
    assert serve(database, finish=False) == slow
    assert Counter(serve(database, finish=True) for _ in range(5)) == {quick: 5}


def test_priority_outranks_turns(database):
    queue(database, 0, 3)
    urgent = queue(database, 100, 3, priority=1)
    assert [serve(database, finish=False) for _ in range(3)] == [urgent] * 3


def test_a_worker_takes_only_runs_whose_whole_dataset_it_has(database):
    photos = draft(
        planned(folder_spec(priority=9, search={"draws": 2})),
        {"vlcs": Contents(dict.fromkeys(DATASETS["vlcs"].domains, 20), ())},
    ).store(database)
    digits = queue(database, 0, 1)
    plain, rich = (
        ClaimingWorker(datasets={"rotated_digits": 9, "vlcs": 79}),
        ClaimingWorker(datasets={"vlcs": 80}),
    )
    assert runs.assignment(database, claim_next(database, 60, plain))[0] == digits
    assert (any_ready(database, plain), claim_next(database, 60, plain)) == (False, None)
    assert runs.assignment(database, claim_next(database, 60, rich))[0] == photos


def test_a_run_that_needs_a_whole_device_waits_for_one(database):
    queue(database, 0, 2)
    runs.requeue(database, claim_next(database, 60), "out of memory", alone=True)
    assert claim_next(database, 60, ClaimingWorker(crowded=True)) is None
    runs.requeue(database, claim_next(database, 60), "stopping")
    assert claim_next(database, 60).alone


def test_a_run_that_saves_work_between_its_crashes_never_runs_out_of_them(database):
    experiment_id = queue(database, 0, 1)
    for number in range(2 * runs.MAX_CRASHES):
        claim = claim_next(database, 60)
        freed = cache.move_checkpoint(database, claim, "work", f"file {number}")
        assert freed == (f"file {number - 1}" if number else None)
        runs.crashed(database, claim, "its host rebooted")
    assert experiments.get(database, experiment_id).status == "queued"
    with pytest.raises(runs.LeaseLostError):
        cache.move_checkpoint(database, claim, "work", "late")


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_worker_that_freezes_in_a_transaction_does_not_hold_up_the_rest(database, monkeypatch):
    monkeypatch.setattr("shiftproof.store.db.database._IDLE_WRITER_SECONDS", 1)
    queue(database, 0, 1)

    def freeze_and_thaw():
        with database.write_in_turn(0x434C_4149) as frozen:
            assert claim_next(database, 60)
            frozen.execute(select(func.now()))

    with pytest.raises(OperationalError):
        freeze_and_thaw()
