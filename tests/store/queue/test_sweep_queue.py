"""The order in which a sweep's parts, and runs that do the same work, may be claimed."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import insert

from shiftproof.store.db import tables
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.submission import draft
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import any_ready, claim_next
from support.samples import planned, quick_spec


def queue(database, **changes):
    return draft(planned(quick_spec(**changes))).store(database)


def claim_all(database):
    return list(iter(lambda: claim_next(database, 60), None))


def test_draws_run_side_by_side_and_their_parent_after_the_last(api, database):
    path = f"/experiments/{queue(database, search={'draws': 3})}"

    def state():
        experiment = api.get(path).json()
        (run,) = experiment["runs"]
        return experiment["status"], run["stage"], run["progress"]

    assert state() == ("queued", None, 0)
    first, second, third = claim_all(database)
    runs.succeed(database, first, [])
    runs.fail(database, second, "nan")
    runs.note(database, third, progress=0.5)
    assert state() == ("running", "searching: 2 of 3 trainings done", 2.5 / 4)
    assert not any_ready(database)
    runs.succeed(database, third, [])
    (parent,) = claim_all(database)
    assert parent.run_id == api.get(path).json()["runs"][0]["id"]


def test_a_twin_waits_for_the_model_and_an_identical_one_for_the_figures(database):
    first, same, other_epsilon = queue(database), queue(database), queue(database, epsilon=0.2)

    def claimed():
        return {runs.assignment(database, claim)[0]: claim for claim in claim_all(database)}

    claim = claimed()[first]
    assert not any_ready(database)
    model = {"id": "m", "recipe": {}, "classes": [], "selected_step": 0, "curve": []}
    with database.write() as connection:
        connection.execute(insert(tables.models).values(**model, artifact=""))
    runs.note(database, claim, model_id="m")
    ((experiment_id, second),) = claimed().items()
    assert experiment_id == other_epsilon
    runs.note(database, second, model_id="m")
    assert claimed() == {}
    experiments.cancel(database, first)
    assert list(claimed()) == [same]


def test_racing_workers_never_start_the_same_training_twice(database):
    together = threading.Barrier(4)

    def claim(_):
        together.wait()
        return claim_next(database, 60)

    with ThreadPoolExecutor(4) as pool:
        for seed in range(10):
            queue(database, seed=seed, epsilon=[0.1, 0.2, 0.3, 0.4])
            assert sum(map(bool, pool.map(claim, range(4)))) == 1


def test_cancelling_ends_the_draws_and_retrying_spares_those_of_a_finished_run(api, database):
    path = f"/experiments/{queue(database, seed=[0, 1, 2], search={'draws': 2})}"
    for claim in claim_all(database)[:4]:
        runs.fail(database, claim, "nan")
    finished, failed = claim_all(database)
    runs.succeed(database, finished, [])
    runs.fail(database, failed, "nan")
    api.post(f"{path}/cancel")
    assert [
        [each["status"] for each in (run, *run["draws"])]
        for run in api.post(f"{path}/retry").json()["runs"]
    ] == [["succeeded", "failed", "failed"], ["queued"] * 3, ["cancelled"] * 3]
