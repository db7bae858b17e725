"""Searches and reuse, from the posted spec to the stored rows."""

import errno
import shutil
from statistics import fmean

import pytest
import torch
from sqlalchemy import select

from shiftproof.core.algorithms.base import Algorithm
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.networks.classifier import Classifier
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.worker.pipeline import training
from shiftproof.worker.pipeline.evaluators import attacks as attack_evaluator
from support.needs import one_database
from support.samples import folder_spec, quick_spec, write_folders
from support.working import work

SHORT = {"steps": 12, "checkpoint_every": 4, "image_size": 16, "batch_size": 4}


def search_spec(draws, make=quick_spec, selection="source_validation", **changes):
    return make(search={"draws": draws, "selection": selection}, train=SHORT, **changes)


@pytest.fixture
def trained(monkeypatch):
    """Gains the recipe of each training."""
    recipes, train = [], training.train
    monkeypatch.setattr(
        training,
        "train",
        lambda recipe, *rest, **more: recipes.append(recipe) or train(recipe, *rest, **more),
    )
    return recipes


@pytest.fixture
def curves(api):
    return lambda experiment: api.get(f"/experiments/{experiment['id']}/curves").json()["items"]


@pytest.fixture
def diverge(monkeypatch):
    """Makes the loss NaN at step 6 of the trainings whose recipe passes the test."""

    def install(doomed):
        current, train, update = [], training.train, Algorithm.update
        monkeypatch.setattr(
            training,
            "train",
            lambda recipe, *rest, **more: current.append(recipe) or train(recipe, *rest, **more),
        )

        def ruined(algorithm, batch):
            if doomed(current[-1]) and batch.step == 6:
                batch.images.fill_(torch.nan)
            return update(algorithm, batch)

        monkeypatch.setattr(Algorithm, "update", ruined)

    return install


def test_only_the_draw_with_the_best_checkpoint_is_measured(complete, api, curves, monkeypatch):
    attacked, attack = set(), attack_evaluator.attack_examples
    monkeypatch.setattr(
        attack_evaluator,
        "attack_examples",
        lambda *given, **named: attacked.add(given[0]) or attack(*given, **named),
    )
    experiment, rows = complete(search_spec(4))
    (run,) = experiment["runs"]
    scores = {
        (each["draw"], point["step"]): fmean(point["validation"].values())
        for each in curves(experiment)
        for point in each["curve"]
    }
    draw, step = max(scores, key=scores.get)
    winner = run["draws"][draw]
    assert (len(scores), len(attacked), run["progress"], run["attempt"]) == (16, 1, 1, 1)
    assert [each["selected"] for each in run["draws"]] == [at == draw for at in range(4)]
    assert (winner["step"], winner["score"]) == (step, pytest.approx(scores[draw, step]))
    assert {row["model_id"] for row in rows} == {winner["model_id"]} == {run["model_id"]}
    details = rows[0]["details"]
    assert (details["selected_draw"], details["selected_step"]) == (draw, step)
    model = api.get(f"/models/{winner['model_id']}").json()
    assert details["hparams"] == winner["hparams"] == model["hparams"]
    assert model["curve"] == curves(experiment)[draw]["curve"]
    drawn = [api.get(f"/models/{each['model_id']}").json() for each in run["draws"]]
    assert len({each["hparams"]["lr"] for each in drawn}) == 4


def test_a_wider_request_trains_only_what_is_new_as_the_dry_run_said(complete, api, trained):
    def cost(spec):
        trained.clear()
        said = api.post("/experiments?dry_run=true", json=spec).json()
        runs = complete(spec)[0]["runs"]
        assert said["new_trainings"] == len(trained)
        for expected, run in zip(said["runs"], runs, strict=True):
            assert (run["status"], run["reused"]) == ("succeeded", expected["reused"])
            assert expected["model_id"] in (None, run["model_id"])
            for promised, draw in zip(expected["draws"], run["draws"], strict=True):
                assert promised["reused"] == draw["reused"]
        return len(trained), [len(run["measured"]) for run in said["runs"]]

    assert cost(search_spec(1)) == (1, [0])
    assert cost(search_spec(2)) == (1, [0])
    assert cost(search_spec(2)) == (0, [6])
    assert cost(search_spec(2, epsilon=[0.1, 0.05])) == (0, [6, 0])
    assert cost(search_spec(3)) == (1, [0])
    assert cost(search_spec(2, seed=1, epsilon=[0.1, 0.05])) == (2, [0, 0])


@one_database
def test_other_images_are_not_taken_for_the_same(complete, api, settings):
    folder, spec = write_folders(settings.data), folder_spec(train={"steps": 1})
    complete(spec | {"evaluate": spec["evaluate"] | {"max_examples": 16}})

    def said():
        (run,) = api.post("/experiments?dry_run=true", json=spec).json()["runs"]
        return run["reused"], run["measured"]

    (folder / "SUN09/dog/0.jpg").unlink()
    assert said() == (True, ["Caltech101", "LabelMe", "VOC2007"])
    (folder / "LabelMe/dog/0.jpg").unlink()
    assert said() == (False, [])


@one_database
def test_a_stored_sweep_needs_one_process_for_all_its_draws(complete, monkeypatch):
    complete(search_spec(4))
    opened = []
    monkeypatch.setattr(
        "shiftproof.core.datasets.base.scan", lambda *given: opened.append(1) or scan(*given)
    )
    (run,) = complete(search_spec(4))[0]["runs"]
    assert len(opened) == 2
    assert all(draw["reused"] and draw["model_id"] for draw in run["draws"])


def test_a_draw_that_diverges_fails_alone_and_is_not_trained_again(
    complete, curves, diverge, trained
):
    diverge(lambda recipe: recipe.draw == 0)
    for expected in (3, 0):
        trained.clear()
        experiment, rows = complete(search_spec(3))
        (run,) = experiment["runs"]
        assert (experiment["status"], len(trained)) == ("succeeded", expected)
        assert [draw["status"] for draw in run["draws"]] == ["failed", "succeeded", "succeeded"]
        assert "became nan at step 6" in run["draws"][0]["error"]
        assert run["selected_draw"] in (1, 2)
        assert all(any("1 of 3 draws failed" in w for w in row["warnings"]) for row in rows)
        assert [point["step"] for point in curves(experiment)[0]["curve"]] == [0, 4]


def test_a_sweep_with_no_draw_left_fails_and_a_retry_trains_them_again(api, complete, diverge):
    faulty = [True]
    diverge(lambda recipe: faulty and recipe.seed == 0)
    experiment, rows = complete(search_spec(2))
    assert (experiment["status"], rows) == ("failed", [])
    assert experiment["runs"][0]["error"].startswith("Every draw failed. Draw 0: The training loss")
    (said,) = api.post("/experiments?dry_run=true", json=search_spec(2)).json()["runs"]
    assert "nan at step 6" in said["error"]
    faulty.clear()
    assert api.post(f"/experiments/{experiment['id']}/retry").json()["status"] == "queued"
    complete(quick_spec(seed=1, train={"steps": 1}))
    (run,) = api.get(f"/experiments/{experiment['id']}").json()["runs"]
    assert {each["status"] for each in (run, *run["draws"])} == {"succeeded"}


@one_database
def test_a_search_that_lost_a_draw_is_not_pooled_with_the_whole_one(complete, trained, monkeypatch):
    train = training.train
    with monkeypatch.context() as patch:
        patch.setattr(
            training,
            "train",
            lambda one, *rest, **more: 1 / 0 if one.draw else train(one, *rest, **more),
        )
        short = complete(search_spec(2))[1][0]
    whole = complete(search_spec(2))[1][0]
    assert "post the spec again" in short["warnings"][-1]
    assert short["setting_id"] != whole["setting_id"]
    assert [recipe.draw for recipe in trained] == [0, 1]


@one_database
def test_a_classifier_that_never_had_a_turn_is_flagged(complete):
    train = {"steps": 3, "hparams": {"d_steps_per_g_step": 7}}
    _, rows = complete(quick_spec(algorithm="dann", train=train))
    assert rows[0]["warnings"][-1].startswith("untrained")


@one_database
def test_the_oracle_scores_the_targets_other_split_and_every_row_says_so(
    complete, artifact, tmp_path
):
    experiment, rows = complete(search_spec(2, selection="oracle"))
    dataset = open_dataset(
        "rotated_digits",
        "30",
        root=tmp_path,
        cache=tmp_path,
        seed=0,
        image_size=SHORT["image_size"],
    )
    split = dataset.splits("30")[1]
    draws = experiment["runs"][0]["draws"]
    (draw,) = (each for each in draws if each["selected"])
    network = Classifier.from_bytes(artifact(tables.models, draw["model_id"]))
    right = network(split[torch.arange(len(split))]).argmax(dim=1) == split.labels
    assert (draw["step"], draw["score"]) == (11, pytest.approx(float(right.float().mean())))
    assert draw["score"] == max(each["score"] for each in draws)
    assert {(row["selection"], row["warnings"][-1][:7]) for row in rows} == {("oracle", "oracle:")}


@one_database
def test_leave_one_out_shares_folds_and_trains_only_each_winner(
    complete, api, curves, settings, trained
):
    write_folders(settings.data)
    spec = search_spec(2, folder_spec, "leave_one_out", held_out=["S", "V"])
    assert api.post("/experiments?dry_run=true", json=spec).json()["new_trainings"] == 2 * 5 + 2
    experiment, rows = complete(spec)
    assert len(trained) == 2 * 5 + 2
    for run in experiment["runs"]:
        *folds, final = sorted(
            (each for each in curves(experiment) if each["run_id"] == run["id"]),
            key=lambda each: each["left_out"] is None,
        )
        scores = {}
        for fold in folds:
            for point in fold["curve"]:
                assert list(point["unseen"]) == [fold["left_out"]] != [run["held_out"]]
                scores.setdefault((fold["draw"], point["step"]), []).extend(
                    point["unseen"].values()
                )
        best = max(scores, key=lambda candidate: fmean(scores[candidate]))
        assert (final["draw"], final["selected_step"], final["model_id"]) == (
            *best,
            run["model_id"],
        )
    assert len({row["setting_id"] for row in rows}) == 6

    said = api.post("/experiments?dry_run=true", json=spec).json()
    assert [run["model_id"] for run in said["runs"]] == [r["model_id"] for r in experiment["runs"]]
    assert all(run["reused"] for run in complete(spec)[0]["runs"])


@one_database
def test_leave_one_out_falls_back_on_the_next_draw(complete, diverge, settings, monkeypatch):
    write_folders(settings.data)
    steps = iter(range(10**6))
    monkeypatch.setattr("shiftproof.core.training.loop.validate", lambda *_, **__: next(steps))
    diverge(lambda recipe: recipe.draw == 1 and recipe.left_out is None)
    (run,) = complete(search_spec(2, folder_spec, "leave_one_out"))[0]["runs"]
    assert run["draws"][-1]["score"] > run["draws"][0]["score"]
    assert (run["status"], run["selected_draw"]) == ("succeeded", 0)


@one_database
@pytest.mark.parametrize("selection", ["source_validation", "leave_one_out"])
def test_the_held_out_images_change_no_choice(complete, artifact, settings, tmp_path, selection):
    def outcome():
        spec = folder_spec(train=SHORT | {"steps": 5, "checkpoint_every": 2})
        spec["search"] = {"draws": 2, "selection": selection, "metric": "robust"}
        (run,) = complete(spec)[0]["runs"]
        return [draw["score"] for draw in run["draws"]], artifact(tables.models, run["model_id"])

    folder, others = write_folders(settings.data), write_folders(tmp_path, classes=["dog", "ant"])
    before = outcome()
    shutil.rmtree(folder / "SUN09")
    shutil.copytree(others / "SUN09", folder / "SUN09")
    assert outcome() == before


@one_database
def test_searches_are_averaged_over_seeds_but_not_with_other_searches(complete):
    def settings_of(spec):
        return {row["setting_id"] for row in complete(spec)[1] if row["metric"] == "clean"}

    pinned = search_spec(2)
    pinned["train"]["hparams"] = {"lr": 1e-3}
    found = [settings_of(spec) for spec in (search_spec(2, seed=[0, 1]), search_spec(1), pinned)]
    assert sum(map(len, found)) == len(set.union(*found)) == 3


def halving_spec(draws):
    search = {"draws": draws, "halving": True, "max_examples": 20}
    return quick_spec(search=search, train=SHORT | {"steps": 18}, evaluate={"attacks": []})


@one_database
def test_halving_gives_the_best_third_three_times_the_steps(complete, api, database, trained):
    def plan_reuse():
        found = api.post("/experiments?dry_run=true", json=halving_spec(9)).json()
        return found["new_trainings"], found["reused_trainings"], found["runs"][0]["model_id"]

    assert plan_reuse() == (13, 0, None)
    experiment, rows = complete(halving_spec(9))
    assert [recipe.steps for recipe in trained] == [2] * 9 + [6] * 3 + [18]
    scores = {}
    with database.read() as connection:
        made = connection.scalars(select(tables.models.c.id)).all()
    for model in (api.get(f"/models/{each}").json() for each in made):
        best = max(fmean(point["validation"].values()) for point in model["curve"])
        scores.setdefault(model["steps"], []).append((-best, model["draw"], model["id"]))
    first, second, last = ([draw for _, draw, _ in sorted(scores[steps])] for steps in (2, 6, 18))
    assert (set(second), last) == (set(first[:3]), second[:1])
    (run,) = experiment["runs"]
    assert (run["selected_draw"], run["model_id"]) == (last[0], scores[18][0][2])
    assert all(draw["score"] is not None for draw in run["draws"])
    assert all(row["details"]["halving"] for row in rows)
    assert plan_reuse() == (0, 13, run["model_id"])
    assert complete(halving_spec(9))[0]["runs"][0]["reused"]
    assert len(trained) == 13


@one_database
def test_the_next_draw_takes_the_place_of_one_that_diverges_later(complete, diverge):
    long = []
    diverge(lambda recipe: recipe.steps == 18 and recipe is (long.append(recipe) or long[0]))
    experiment, rows = complete(halving_spec(3))
    assert experiment["runs"][0]["selected_draw"] == long[-1].draw != long[0].draw
    assert f"(draw {long[0].draw})" in rows[0]["warnings"][0]


@one_database
@pytest.mark.parametrize(
    ("search", "message"),
    [({"draws": 2}, "3 draws or more"), ({"draws": 3, "selection": "oracle"}, "only with")],
)
def test_halving_is_refused_where_it_cannot_work(api, search, message):
    answer = api.post("/experiments", json=quick_spec(search=search | {"halving": True}))
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, "search.halving")
    assert message in answer.json()["detail"]


@one_database
def test_sources_may_have_a_smaller_sample_and_the_guards_warning_reaches_the_rows(complete):
    evaluate = {"attacks": [], "max_examples": 30, "max_source_examples": 7}
    train = SHORT | {"steps": 1, "hparams": {"guard_every": 1, "guard_gap": 0, "lr": 1e-9}}
    train["hparams"] |= {"fgsm_step_size": 0.001}
    _, rows = complete(
        quick_spec(algorithm="fgsm_at", train=train | {"batch_size": 16}, evaluate=evaluate)
    )
    assert {(row["role"], row["n"]) for row in rows} == {("target", 30), ("source", 7)}
    assert all(row["warnings"][0].startswith("catastrophic_overfitting") for row in rows)


@one_database
def test_a_full_disk_does_not_change_what_a_search_chooses(
    api, settings, database, complete, monkeypatch
):
    def full_once(*_):
        monkeypatch.setattr(Artifacts, "put", put)
        raise OSError(errno.ENOSPC, "No space left on device")

    put = Artifacts.put
    monkeypatch.setattr(Artifacts, "put", full_once)
    experiment, rows = complete(search_spec(2))
    assert ("is full" in experiment["runs"][0]["error"], rows) == (True, [])
    api.post(f"/experiments/{experiment['id']}/retry")
    work(settings, database)
    (run,) = api.get(f"/experiments/{experiment['id']}").json()["runs"]
    assert {each["status"] for each in (run, *run["draws"])} == {"succeeded"}
