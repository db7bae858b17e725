"""The bookkeeping of the benchmarks. Their speeds are not asserted here."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from shiftproof.benchmarks.methods import baseline, certify, trainings, zoo
from shiftproof.benchmarks.methods.bench import metered
from shiftproof.benchmarks.methods.trainings import Setup
from shiftproof.benchmarks.service import recipe
from shiftproof.cli.main import app
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.training import step
from support.samples import boundary_distance, linear_problem
from support.servers import postgres_programs


@pytest.fixture
def bench(tmp_path):
    def invoke(*arguments):
        environment = {"SHIFTPROOF_HOME": str(tmp_path), "SHIFTPROOF_DATA": str(tmp_path)}
        return CliRunner().invoke(
            app, ["bench", *arguments], env=environment, catch_exceptions=False
        )

    return invoke


def test_passes_are_counted_by_image_and_direction():
    model, images, _ = linear_problem()
    with metered(model.requires_grad_(False)) as cost:
        model(images)
        model(images[:7].requires_grad_()).sum().backward()
    model(images)
    assert (cost.forward, cost.backward) == (67, 7)


def test_both_attacks_meet_the_same_examples(bench, monkeypatch):
    model, images, labels = linear_problem(4, count=20, side=6)
    exact = float((boundary_distance(model, images, labels, "linf") > 0.02).double().mean())
    specimen = zoo.Specimen(model, images, labels, 0.02, "linear")
    monkeypatch.setattr(zoo, "on_digits", lambda *_: specimen)
    (entry,) = json.loads(bench("attack", "--json", "--case", "at", "--case", "wong2018").stdout)
    assert (entry["case"], entry["accuracy"], entry["peer_accuracy"]) == ("at", exact, exact)
    assert entry["peer_passes"] > 5000 * 20 * exact > 0
    assert entry["speedup"] == entry["peer_seconds"] / entry["seconds"]


@pytest.mark.slow
def test_both_recipes_train_at_each_budget(bench, monkeypatch):
    monkeypatch.setitem(recipe.SHARES, "digits", (0.004, 0.008))
    monkeypatch.setattr(recipe, "_ATTACKED", 10)
    monkeypatch.setattr(recipe, "_seconds_a_step", lambda *_: 1e6)
    config = recipe._config

    def small(*given):
        return replace(config(*given), image_size=8, batch_size=2)

    monkeypatch.setattr(recipe, "_config", small)
    entries = json.loads(bench("recipe", "--json").stdout)
    assert [(e["case"], e["steps"], e["peer_steps"]) for e in entries] == [
        ("rotated_digits", 2, 1),
        ("rotated_digits", 4, 1),
    ]
    assert all(e[f"{side}robust"] <= e[f"{side}clean"] for e in entries for side in ("", "peer_"))


def test_a_replay_has_the_logged_probabilities(bench, tmp_path):
    (tmp_path / certify.LOG).parent.mkdir()
    (tmp_path / certify.LOG).write_text("sigma,image,p_label\n0.5,0,1.00000\n0.5,1,0.9\n0.5,2,0\n")
    entries = json.loads(bench("certify", "--json", "--case", "replay").stdout)
    assert [entry["most_points_lost"] for entry in entries] == [0] * 4
    assert entries[0]["peer_passes"] == 3 * 100_100
    assert entries[2]["pass_ratio"] == pytest.approx(300_300 / entries[0]["passes"])
    assert f"{entries[0]['passes']:,}" in bench("certify", "--case", "replay").stdout
    radius, _ = certify._replayed([0.3], 0.5, [0], "fixed")
    torch.testing.assert_close(radius.item(), 0.293, atol=0.007, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["atack"], "Did you mean 'attack'"),
        (["attack", "--case", "wong"], "wong2018, at"),
        (["certify", "--case", "replay"], "No case could be run"),
    ],
)
def test_what_cannot_be_run_is_explained(bench, arguments, message):
    with pytest.raises(ShiftproofError, match=message):
        bench(*arguments)


@pytest.mark.parametrize("algorithm", ["erm", "at"])
def test_the_plain_loop_and_ours_take_the_same_steps(tmp_path, algorithm, monkeypatch):
    """With one image a domain and a start at the image itself, neither has anything to draw."""
    plain = zoo.default_recipe("rotated_digits", "30", algorithm, 3, 0.1)
    setup = Setup(
        replace(plain, image_size=8, batch_size=2), tmp_path, tmp_path, torch.device("cpu")
    )
    dataset, first = setup.open(), step.initial_network(setup.recipe, 10, 0)
    splits = {name: [each.sample(1) for each in dataset.splits(name)] for name in ("0", "15", "30")}
    for module in (step, baseline):
        monkeypatch.setattr(module, "initial_network", lambda *_: copy.deepcopy(first))
    monkeypatch.setattr(Threat, "random_start", lambda _, images: images)
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda change, *_: change.zero_())
    ours, peer = (trainings.trained(setup, splits, 10, plain)[1] for plain in (False, True))
    assert [(point.step, pytest.approx(point.loss, rel=0.01)) for point in ours] == [
        (point.step, point.loss) for point in peer
    ]
    assert peer[-1].loss < 0.8 * peer[0].loss


def test_checkpoints_keep_their_published_share_of_the_work():
    assert trainings.scored_per_trained("rotated_digits") == 70_000 / (100 * 5 * 64)
    assert trainings.scored_per_trained("pacs") == 9991 / (300 * 3 * 32)


@pytest.mark.long
def test_every_case_of_the_service_runs_at_a_small_size(bench, monkeypatch):
    postgres_programs()
    sizes = {"api.ROWS": 20_000, "api.GRID_SEEDS": 2, "api.PAGES": 20, "api.RUNS_IN_A_ROW": 3}
    sizes |= {"load.FIGURES": 3, "load.STREAMS": 3, "load.PROBES": 100, "load.LARGEST_GRID": 100}
    for name, size in sizes.items():
        monkeypatch.setattr(f"shiftproof.benchmarks.service.{name}", size)
    monkeypatch.setattr("shiftproof.cli.local.workers.interrupt_on_termination", lambda: None)
    entries = {each["case"]: each for each in json.loads(bench("service", "--json").stdout)}
    assert entries.keys() >= {"readyz_under_load", "submit_under_load", "large_grid", "submit"}
    assert (entries["csv_export"]["n"], entries["submit"]["n"]) == (20_000, 20)
    assert all(each["seconds"] > 0 < each["peer_seconds"] for each in entries.values())
