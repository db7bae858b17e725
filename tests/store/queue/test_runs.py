from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import IntegrityError

from shiftproof.store.db.tables import Status
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.progress import overall_status
from shiftproof.store.experiments.submission import draft
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.store.queue.runs import LeaseLostError
from support.samples import planned, quick_spec


def queue(database, **changes):
    return draft(planned(quick_spec(**changes))).store(database)


def only_run(database, experiment_id):
    (run,) = experiments.get(database, experiment_id).runs.cells
    return run


def test_racing_workers_claim_each_run_once(database):
    queue(database, seed=list(range(120)))
    with ThreadPoolExecutor(4) as pool:
        hands = pool.map(lambda _: list(iter(lambda: claim_next(database, 60), None)), range(4))
    claims = [claim for hand in hands for claim in hand]
    assert len(claims) == len({claim.run_id for claim in claims}) == 120
    assert {claim.attempt for claim in claims} == {1}


def test_higher_priority_goes_first_and_then_the_older(database):
    first, urgent, last = (
        queue(database, seed=seed, priority=5 * (seed == 1)) for seed in range(3)
    )
    served = [runs.assignment(database, claim_next(database, 60))[0] for _ in range(3)]
    assert served == [urgent, first, last]


def test_only_a_lapsed_lease_expires_and_renewing_saves_it(database):
    queue(database, seed=[0, 1, 2])
    _, lapsed, saved = (claim_next(database, seconds) for seconds in (60, -1, -1))
    runs.renew(database, saved, 60)
    assert runs.expire_leases(database) == 1
    assert claim_next(database, 60) == runs.Claim(lapsed.run_id, 2)


@pytest.mark.parametrize("loss", ["taken over", "cancelled", "deleted"])
def test_a_lost_claim_can_write_nothing(database, loss):
    experiment_id = queue(database)
    stale = claim_next(database, -1)
    if loss == "taken over":
        runs.expire_leases(database)
        claim_next(database, 60)
    else:
        (experiments.cancel if loss == "cancelled" else experiments.remove)(database, experiment_id)
    before = experiments.newest(database, 10, None)
    for write in (
        lambda: runs.renew(database, stale, 60),
        lambda: runs.note(database, stale, progress=0.5),
        lambda: runs.succeed(database, stale, [{}]),
        lambda: runs.fail(database, stale, "late"),
        lambda: runs.crashed(database, stale, "late"),
        lambda: runs.requeue(database, stale, "late"),
    ):
        with pytest.raises(LeaseLostError):
            write()
    assert experiments.newest(database, 10, None) == before


def test_success_lands_with_its_rows_or_not_at_all(database):
    experiment_id = queue(database)
    with pytest.raises(IntegrityError):
        runs.succeed(database, claim_next(database, 60), [{"metric": "clean"}])
    assert only_run(database, experiment_id)["status"] == "running"


def test_crashes_are_limited_and_hand_backs_are_free(database):
    experiment_id = queue(database)
    for _ in range(4):
        runs.requeue(database, claim_next(database, 60), "stopping")
    for _ in range(5):
        assert only_run(database, experiment_id)["status"] == "queued"
        runs.crashed(database, claim_next(database, 60), "it blew up")
    run = only_run(database, experiment_id)
    assert (run["status"], run["attempt"]) == ("failed", 9)
    assert "it blew up" in run["error"]
    assert run["finished_at"] >= run["started_at"]


def test_any_text_can_be_a_cause(database):
    experiment_id = queue(database)
    runs.fail(database, claim_next(database, 60), "bad \0 name \udce9")
    assert only_run(database, experiment_id)["error"] == r"bad \0 name \udce9"


@pytest.mark.parametrize(
    ("statuses", "overall"),
    [
        ("queued", "queued"),
        ("succeeded", "succeeded"),
        ("queued failed", "running"),
        ("running succeeded", "running"),
        ("succeeded failed", "failed"),
        ("succeeded failed cancelled", "cancelled"),
    ],
)
def test_an_experiments_status_follows_its_runs(statuses, overall):
    assert overall_status(set(map(Status, statuses.split()))) == overall
