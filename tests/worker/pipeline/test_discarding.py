"""A search keeps only the weights that may still be chosen."""

import pytest
from sqlalchemy import update

from shiftproof.api.routes import experiments as routes
from shiftproof.store.artifacts import references
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.queue.claims import claim_next
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.executor.attempt import attempt
from shiftproof.worker.pipeline import training
from support.needs import one_database
from support.samples import quick_spec
from support.working import work

DRAWS = 5


def search(draws=DRAWS, halving=False, **changes):
    train = {"steps": 12, "checkpoint_every": 4, "image_size": 12, "batch_size": 4}
    given = {"draws": draws} | ({"halving": True} if halving else {})
    return quick_spec(search=given, train=train, evaluate={"attacks": []}, **changes)


@pytest.fixture
def kept(settings):
    """The ids of the models that have a file."""
    return lambda: {path.parent.name for path in settings.home.glob("artifacts/models/*/*")}


@pytest.fixture
def trained(monkeypatch):
    draws, train = [], training.train
    monkeypatch.setattr(
        training, "train", lambda given, *a, **k: draws.append(given.draw) or train(given, *a, **k)
    )
    return draws


def chosen(api, path):
    (run,) = api.get(path).json()["runs"]
    assert run["status"] == "succeeded", run["error"]
    return run["model_id"]


def test_one_draw_has_weights_at_a_time(api, settings, database, kept):
    path = api.post("/experiments", json=search()).headers["Location"]
    store = Artifacts(settings.artifacts_url)
    while claim := claim_next(database, 600):
        attempt(RunContext(claim, settings, database, store))
        assert len(kept()) == 1
    assert kept() == {chosen(api, path)} == {m["id"] for m in api.get("/models").json()["items"]}
    assert len(api.get(f"{path}/curves").json()["items"]) == DRAWS
    assert references.lost(database, store, checksums=True) == []


@one_database
def test_halving_keeps_no_round_but_the_winners_last(complete, kept):
    experiment, _ = complete(search(9, halving=True))
    assert kept() == {experiment["runs"][0]["model_id"]}


@one_database
def test_a_search_is_repeated_and_widened_without_its_beaten_draws(complete, trained):
    _, rows = complete(search())
    assert [row["value"] for row in complete(search())[1]] == [row["value"] for row in rows]
    complete(search(DRAWS + 2))
    assert trained == list(range(DRAWS + 2))


def test_searches_under_way_keep_each_others_winners(api, settings, database, kept, trained):
    """Each size of search may choose another draw, and none of those is trained twice."""
    specs = [search(draws, priority=draws) for draws in range(DRAWS, 0, -1)]
    paths = [api.post("/experiments", json=spec).headers["Location"] for spec in specs]
    work(settings, database)
    winners = {chosen(api, path) for path in paths}
    assert 1 < len(winners) < DRAWS
    assert kept() == winners
    assert sorted(trained) == list(range(DRAWS))


def test_a_beaten_draw_that_is_wanted_later_is_trained_again(api, complete, kept, trained):
    (run,) = complete(search())[0]["runs"]
    assert run["selected_draw"] != 0
    beaten = run["draws"][0]["model_id"]
    assert api.get(f"/models/{beaten}").json()["status"] == "discarded"
    assert api.get(f"/models/{beaten}/weights").status_code == 409
    for naming in (
        {"dataset": "rotated_digits", "model": beaten},
        quick_spec(train={"init": beaten}),
        quick_spec(distances={"metrics": "fid", "features": beaten}),
    ):
        assert "weights were not kept" in api.post("/experiments", json=naming).json()["detail"]

    planned = api.post("/experiments?dry_run=true", json=search(1)).json()
    assert (planned["new_trainings"], planned["reused_trainings"]) == (1, 0)
    (alone,) = complete(search(1))[0]["runs"]
    assert (alone["model_id"], trained[DRAWS:]) == (beaten, [0])
    assert kept() == {beaten, run["model_id"]}
    assert api.get(f"/models/{beaten}/weights").status_code == 200
    first = api.get("/models?limit=1").json()
    rest = api.get(f"/models?cursor={first['next']}").json()["items"]
    assert [each["id"] for each in first["items"] + rest] == [run["model_id"], beaten]


@one_database
def test_a_model_from_before_the_search_stays(api, complete, kept):
    earlier, _ = complete(search(1))
    api.delete(f"/experiments/{earlier['id']}")
    later, _ = complete(search())
    assert kept() == {each["runs"][0]["model_id"] for each in (earlier, later)}
    assert len(kept()) == 2


@one_database
def test_a_search_that_an_earlier_release_queued_keeps_every_draw(api, settings, database, kept):
    api.post("/experiments", json=search())
    with database.write() as connection:
        connection.execute(update(tables.runs).values(training_flops=None, measuring_flops=None))
    work(settings, database)
    assert len(kept()) == DRAWS


def first_draw(api, settings, database):
    """Train the first draw of a search in which a later one wins, and return its model's id."""
    path = api.post("/experiments", json=search()).headers["Location"]
    store = Artifacts(settings.artifacts_url)
    attempt(RunContext(claim_next(database, 600), settings, database, store))
    return api.get(path).json()["runs"][0]["draws"][0]["model_id"]


def test_a_draw_that_a_finished_run_started_from_stays(api, settings, database, complete, kept):
    leader = first_draw(api, settings, database)
    experiment, _ = complete(quick_spec(train={"init": leader, "steps": 2}, priority=1))
    assert experiment["status"] == "succeeded"
    assert (len(kept()), leader in kept()) == (3, True)


def test_a_spec_is_refused_if_its_model_goes_while_it_is_planned(
    api, settings, database, monkeypatch
):
    naming = {"dataset": "rotated_digits", "model": first_draw(api, settings, database)}
    draft = routes.draft
    monkeypatch.setattr(routes, "draft", lambda *given: work(settings, database) or draft(*given))
    assert "weights were not kept" in api.post("/experiments", json=naming).json()["detail"]


def test_a_model_that_goes_as_it_is_chosen_is_trained_again(
    api, database, complete, trained, monkeypatch
):
    model = training.Trainer.model

    def lose_it(*given):
        found = model(*given)
        monkeypatch.setattr(training.Trainer, "model", model)
        with database.write() as connection:
            connection.execute(update(tables.models).values(status="discarded", artifact=""))
        return found

    monkeypatch.setattr(training.Trainer, "model", lose_it)
    (run,) = complete(search(1))[0]["runs"]
    assert (trained, api.get(f"/models/{run['model_id']}/weights").status_code) == ([0, 0], 200)


def test_the_finalist_of_a_halving_search_under_way_is_spared(
    api, settings, database, trained, monkeypatch
):
    halving = api.post("/experiments", json=search(9, halving=True, seed=3, priority=1))
    plain = api.post("/experiments", json=search(9, seed=3))
    model = training.Trainer.model

    def after_the_other(*given):
        monkeypatch.setattr(training.Trainer, "model", model)
        work(settings, database)
        return model(*given)

    monkeypatch.setattr(training.Trainer, "model", after_the_other)
    work(settings, database)
    assert len({chosen(api, each.headers["Location"]) for each in (halving, plain)}) == 2
    assert len(trained) == 9 + 3 + 9
