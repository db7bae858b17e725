"""The benchmarks' bookkeeping. Their speeds are for docs/performance.md, and not asserted here."""

import json

import pytest
import torch
from typer.testing import CliRunner

from shiftproof.cli.main import app
from shiftproof.core.benchmarks import certify, zoo
from shiftproof.core.benchmarks.bench import metered
from shiftproof.core.errors import ShiftproofError
from support.samples import boundary_distance, linear_problem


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
