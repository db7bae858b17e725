"""The time that is left, and the room and time that a dry run forecasts."""

from datetime import timedelta

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from shiftproof.core.catalogue.backbones import BACKBONES
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.store.db.tables import now
from shiftproof.store.queue import attempts, runs
from shiftproof.store.queue.claims import claim_next
from support.needs import one_database
from support.samples import quick_spec

CLEAN = {"attacks": []}


def finish_one(database, training, measuring=0.0, overhead=0.0):
    """End the next run as if its stages had taken these seconds."""
    claim = claim_next(database, 60)
    spent = timedelta(seconds=training + measuring + overhead)
    runs.note(database, claim, started_at=now() - spent)
    stages = [{"stage": "training", "seconds": training}, {"stage": "x", "seconds": measuring}]
    stages = [each for each in stages if each["seconds"]]
    attempts.describe(database, claim.run_id, claim.attempt, provenance={"stages": stages})
    runs.succeed(database, claim, [])


def dry_run(api, spec):
    return api.post("/experiments?dry_run=true", json=spec).raise_for_status().json()


@pytest.mark.parametrize("name", BACKBONES.built_in)
def test_a_backbones_declared_size_is_that_of_its_network(name):
    entry = BACKBONES[name]
    shape = (3, 224, 224) if entry.weights else (1, 28, 28)
    with torch.device("meta"):
        network = Classifier(Blueprint(name, *shape[:2], 10)).eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *shape, device="meta"))
    size = sum(each.nbytes for each in network.state_dict().values())
    declared = entry.flops_per_pixel * shape[1] ** 2, entry.weight_bytes
    assert declared == pytest.approx((counter.get_total_flops(), size), rel=0.05)


def test_the_time_left_is_weighed_by_each_runs_cost(api, database):
    train = {"steps": 5000, "checkpoint_every": 5000, "hparams": {"attack_steps": 9}}
    spec = quick_spec(algorithm=["erm", "at"], seed=[0, 1], train=train, evaluate=CLEAN)
    path = api.post("/experiments", json=spec).headers["Location"]
    finish_one(database, training=100, overhead=50)
    # A step of `at` takes ten gradients, and that of `erm` one.
    assert api.get(path).json()["seconds_left"] == pytest.approx(150 + 2 * 1050, rel=0.03)


def test_a_shared_training_counts_once_and_a_reused_one_sets_no_pace(api, database):
    spec = quick_spec(seed=[0, 1], epsilon=[0.1, 0.2, 0.3])
    path = api.post("/experiments", json=spec).headers["Location"]
    finish_one(database, training=1000, measuring=10)
    finish_one(database, training=0, measuring=0)
    assert api.get(path).json()["seconds_left"] == pytest.approx(1000 + 4 * 10, rel=0.01)


def test_a_dry_run_takes_its_pace_from_long_runs_of_the_same_backbone(api, database):
    def spec(steps, **changes):
        return quick_spec(train={"steps": steps}, evaluate=CLEAN, **changes)

    wanted = spec(40_000, seed=[1, 2])
    assumed = dry_run(api, wanted)
    assert assumed["pace"] == "assumed_cpu"
    api.post("/experiments", json=spec(2))
    finish_one(database, training=3)
    assert dry_run(api, wanted) == assumed
    api.post("/experiments", json=spec(10_000))
    finish_one(database, training=700)
    measured = dry_run(api, wanted)
    assert (measured["pace"], measured["device_seconds"]) == ("measured", pytest.approx(5600, 0.02))
    assert dry_run(api, wanted | {"backbone": "mnist_cnn"})["pace"] == "assumed_cpu"


@one_database
@pytest.mark.parametrize(
    "changes", [{"epsilon": [0.1, 0.2]}, {"search": {"draws": 3}}, {"sigma": 0.25}]
)
def test_a_dry_run_says_how_much_will_be_stored(api, complete, settings, changes):
    spec = quick_spec(train={"steps": 4}, **changes)
    before = dry_run(api, spec)
    complete(spec)
    files = (settings.home / "artifacts").rglob("*.*")
    assert before["new_bytes"] == pytest.approx(sum(file.stat().st_size for file in files), rel=0.2)
    after = dry_run(api, spec)
    assert after["new_bytes"] == 0
    assert after["device_seconds"] < before["device_seconds"]


def test_a_spec_whose_models_are_stored_has_only_its_measuring_left(api, database):
    spec = quick_spec(seed=[0, 1, 2], train={"steps": 5000})
    path = api.post("/experiments", json=spec).headers["Location"]
    finish_one(database, training=0, measuring=10)
    assert api.get(path).json()["seconds_left"] == pytest.approx(20, rel=0.02)
    finish_one(database, training=500, measuring=10)
    assert api.get(path).json()["seconds_left"] == pytest.approx(510, rel=0.02)
