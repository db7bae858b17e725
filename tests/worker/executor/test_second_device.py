"""A worker's whole runs on a GPU or the mock device. tests/gpu has each method by itself."""

from unittest.mock import patch

import pytest
import torch
from torch import nn

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.worker.context import devices
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.executor.attempt import attempt
from support.devices import CPU, DEVICE
from support.graphs import export
from support.needs import one_database
from support.samples import folder_spec, quick_spec, write_folders
from support.working import work

pytestmark = [one_database, pytest.mark.skipif(DEVICE == CPU, reason="needs a second device")]

TRAIN = {"steps": 12, "image_size": 12}
FEW = {"max_examples": 4, "max_source_examples": 2}
FURTHER = {"attacks": ["pgd"], "min_distance": True, "corruptions": "fog", "severities": 1}


@pytest.fixture(autouse=True)
def _on_the_device(shortcuts):
    """The worker remembers its choice of device, so it is made once with this answer."""
    shortcuts.setattr("shiftproof.core.distances.discrepancy._STEPS", 5)
    devices.choose_device.cache_clear()
    with patch.object(torch, "device", return_value=DEVICE):
        devices.choose_device()
    yield
    devices.choose_device.cache_clear()


@pytest.fixture
def metrics_of(complete):
    def measure(spec):
        experiment, rows = complete(spec)
        assert [run["error"] for run in experiment["runs"] if run["status"] != "succeeded"] == []
        assert {row["details"].get("device") for row in rows} - {None} == {DEVICE.type}
        return {row["metric"] for row in rows}

    return measure


def test_every_kind_of_attack_and_distance(metrics_of):
    evaluate = FEW | FURTHER | {"epsilons": [0.002]}
    spec = quick_spec(
        algorithm="at", sources=[0, 15], epsilon=0.001, train=TRAIN, evaluate=evaluate
    )
    found = metrics_of(spec | {"distances": {"max_examples": 6}})
    assert found >= {"clean", "pgd", "min_distance", "corrupted", "fid", "rfid", "discrepancy"}


def test_certificates_and_their_attack(metrics_of):
    certify = {"radii": [0, 0.1], "attack": True, "max_examples": 2}
    spec = quick_spec(
        algorithm="consistency", sigma=0.25, sources=[0], train=TRAIN, certify=certify
    )
    assert metrics_of(spec) >= {"certified", "smoothed_pgd"}


@pytest.mark.parametrize("recipe", ["published", "tuned"])
def test_image_files(metrics_of, settings, recipe):
    write_folders(settings.data)
    train = {"steps": 3, "recipe": recipe}
    assert "pgd" in metrics_of(folder_spec(algorithm="at", train=train, evaluate=FEW))


def test_an_uploaded_graph(metrics_of, add_model, tmp_path):
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.Flatten(), nn.Linear(72, 10))
    path = export(network, tmp_path / "net.onnx", (1, 1, 8, 8), dynamo=False)
    model = add_model(path, classes=",".join("0123456789"), normalisation="none")
    spec = {"dataset": "rotated_digits", "held_out": "30", "model": model["id"], "epsilon": 0.001}
    found = metrics_of(spec | {"evaluate": FURTHER | {"max_examples": 20}})
    assert found >= {"clean", "pgd", "min_distance", "corrupted"}


def test_a_run_that_is_stopped_resumes(api, settings, database, caplog):
    caplog.set_level("INFO")
    spec = quick_spec(train=TRAIN | {"checkpoint_every": 4}, evaluate={"attacks": []})
    (posted,) = api.post("/experiments", json=spec).json()["runs"]
    job = RunContext(
        claim_next(database, 600), settings, database, Artifacts(settings.artifacts_url)
    )
    job.pulse = job.stopping.set
    assert not attempt(job)
    runs.requeue(database, job.claim, "stopping")
    work(settings, database)
    run = api.get(f"/runs/{posted['id']}").json()
    assert run["status"] == "succeeded"
    assert "Resuming at step" in caplog.text
