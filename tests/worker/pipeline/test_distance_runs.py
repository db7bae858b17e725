"""Distances from the posted spec to the stored rows."""

import io
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet
import pytest
import scipy.linalg
import torch
from torch import nn

from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.distances import inception
from shiftproof.core.networks.classifier import Classifier
from shiftproof.store.db import tables
from shiftproof.worker.pipeline import training
from shiftproof.worker.pipeline.evaluators import attacks as attack_evaluator
from shiftproof.worker.pipeline.evaluators import distances
from shiftproof.worker.pipeline.evaluators.feature_networks import FeatureNetwork
from support.needs import one_database
from support.samples import planned, quick_spec


def tiny_spec(**changes):
    train = {"image_size": 12, "batch_size": 2, "steps": 2}
    return quick_spec(train=train, evaluate={"attacks": ["fgsm"], "max_examples": 4}, **changes)


def figures(rows):
    return [row | {"experiment_id": None, "run_id": None} for row in rows]


def of(metric, rows):
    return [row for row in rows if row["metric"] == metric]


@pytest.fixture(autouse=True)
def short_fits(shortcuts):
    shortcuts.setattr("shiftproof.core.distances.discrepancy._STEPS", 5)


@one_database
def test_a_finished_spec_gains_distances_with_nothing_done_twice(api, complete, monkeypatch):
    spec = tiny_spec(algorithm=["erm", "at"])
    _, before = complete(spec)
    monkeypatch.setattr(training, "train", None)
    monkeypatch.setattr(attack_evaluator, "attack_examples", None)
    spec["distances"] = {"max_examples": 6}

    def plan_reuse():
        planned = api.post("/experiments?dry_run=true", json=spec).json()
        measured = [run["measured"] for run in planned["runs"] if run["distances"]]
        return planned["new_trainings"], measured

    assert plan_reuse() == (0, [[], [], [], []])
    experiment, rows = complete(spec)
    assert {(run["status"], run["reused"]) for run in experiment["runs"]} == {("succeeded", True)}
    assert figures(row for row in rows if "label" not in row["details"]) == figures(before)
    added = [row for row in rows if "label" in row["details"]]
    model_ids = {row["algorithm"]: row["model_id"] for row in before}
    assert [(r["metric"], r["details"]["features"], r["n"], r["epsilon"]) for r in added] == [
        ("d_avg", "rotation angles", 0, None),
        ("fid", model_ids["erm"], 6, None),
        ("rfid", model_ids["at"], 6, None),
        ("discrepancy", model_ids["at"], 3, 0.1),
    ]
    assert added[0]["value"] == 27
    assert {(r["held_out"], r["ci_low"], r["ci_high"]) for r in added} == {("30", None, None)}
    for row in added[1:3]:
        assert "FID" not in row["details"]["label"]
        codes = {warning.partition(":")[0] for warning in row["warnings"]}
        assert codes >= {"other_features", "familiar_features", "few_examples"}
    assert any(warning.startswith("weak_features:") for warning in added[2]["warnings"])
    assert "lower estimate" in added[3]["details"]["label"]
    exported = api.get("/results", params={"metric": "fid", "format": "parquet"}).content
    assert pyarrow.parquet.read_table(io.BytesIO(exported))["ci_low"].to_pylist() == [None]

    assert plan_reuse() == (0, [[], ["30"], ["30"], ["30"]])
    monkeypatch.setattr(distances, "moments_of", None)
    monkeypatch.setattr(distances.heads, "discrepancy", None)
    assert figures(complete(experiment["spec"])[1]) == figures(rows)


@one_database
def test_a_stored_model_measures_every_target_as_scipy_would(api, complete, artifact, tmp_path):
    model_id = complete(tiny_spec())[0]["runs"][0]["model_id"]
    asked = {"metrics": "fid", "features": model_id, "max_examples": None}
    _, rows = complete(tiny_spec(held_out=["0", "30"], distances=asked))

    dataset = open_dataset(
        "rotated_digits", "0", root=tmp_path, cache=tmp_path, seed=0, image_size=12
    )
    network = Classifier.from_bytes(artifact(tables.models, model_id)).requires_grad_(False)
    features = {
        name: network.features(dataset.domain(name).read(torch.arange(size))).double().numpy()
        for name, size in dataset.contents.domains.items()
    }
    first, second = of("fid", rows)
    assert first["setting_id"] == second["setting_id"]
    for row in (first, second):
        target = features[row["held_out"]]
        sources = np.concatenate([each for each in features.values() if each is not target])
        centred = [(each - each.mean(0)) / np.sqrt(len(each) - 1) for each in (sources, target)]
        # tr (Σ₁Σ₂)^½ with no matrix root, since silent features make Σ singular.
        overlap = scipy.linalg.svdvals(centred[0] @ centred[1].T).sum()
        expected = np.sum((sources.mean(0) - target.mean(0)) ** 2) - 2 * overlap
        expected += sum(np.sum(each**2) for each in centred)
        assert row["value"] == pytest.approx(expected, rel=1e-4)
        assert (row["n"], row["details"]["n_sources"], row["model_id"]) == (300, 1497, model_id)

    for changes, message in [
        ({"distances": asked | {"metrics": "rfid"}}, "adversarially trained"),
        ({"distances": asked | {"features": "0" * 32}}, "there is no model"),
    ]:
        for path in ("/experiments", "/experiments?dry_run=true"):
            refused = api.post(path, json=tiny_spec(**changes))
            assert (refused.status_code, message in refused.text) == (422, True)


@one_database
def test_only_inception_is_called_fid_and_its_absence_fails_no_other_run(complete, monkeypatch):
    spec = tiny_spec(distances={"metrics": "fid", "features": "inception", "max_examples": 4})
    experiment, _ = complete(spec)
    assert [run["status"] for run in experiment["runs"]] == ["succeeded", "failed", "succeeded"]
    assert "weights/ under SHIFTPROOF_DATA" in experiment["runs"][1]["error"]

    monkeypatch.setattr(inception, "read_weights", lambda _: b"")
    stand_in = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    monkeypatch.setattr(inception, "build", lambda _: stand_in)
    (row,) = of("fid", complete(spec)[1])
    assert (row["details"]["label"], row["warnings"]) == ("FID", [])
    assert (row["details"]["features"], row["details"]["image_size"]) == (inception.WEIGHTS, 28)


@one_database
def test_a_pretrained_backbone_has_its_own_label_and_setting(complete, pretrained):
    def measured(features):
        asked = {"metrics": "fid", "features": features, "max_examples": 4}
        return of("fid", complete(tiny_spec(distances=asked))[1])[0]

    row = measured(f"timm:resnet18.{pretrained}")
    assert row["details"]["label"] == "Fréchet distance (resnet18.a1_in1k)"
    assert row["warnings"][0].startswith("other_features:")
    assert row["setting_id"] != measured("trained")["setting_id"]

    # This tag belongs to other models, which only a worker can tell.
    asked = {"metrics": "fid", "features": "timm:resnet18.augreg_in1k"}
    error = complete(tiny_spec(distances=asked))[0]["runs"][1]["error"]
    assert error.startswith("timm has no weights resnet18.augreg_in1k. Give")
    assert ("distances.features" in error, "train.weights" in error) == (True, False)


def test_other_weights_under_one_model_id_share_no_distance(tmp_path):
    run = planned(tiny_spec(distances={"metrics": "fid"})).runs[-1]
    dataset = open_dataset(
        "rotated_digits", "0", root=tmp_path, cache=tmp_path, seed=0, image_size=12
    )

    def identity(weight):
        network = nn.Linear(1, 1, bias=False)
        nn.init.constant_(network.weight, weight)
        extractor = FeatureNetwork("a", "a", run.model, lambda: network, model_id="a")
        return distances.DistanceEvaluator(
            SimpleNamespace(), run, run.measure, dataset, extractor
        )._id("30")

    assert identity(1) == identity(1) != identity(2)
