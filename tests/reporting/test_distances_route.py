"""What `distances` plans, and each distance beside the robustness gap."""

import numpy as np
import pytest
import scipy.stats
from sqlalchemy import insert, select

from shiftproof.core.catalogue.configs import DistanceSettings
from shiftproof.core.errors import InputError
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db import tables
from shiftproof.store.models.feature_models import require_usable
from support.needs import one_database
from support.recorded import record
from support.samples import planned, quick_spec

DOMAINS = ["0", "15", "30", "45", "60", "75"]


def distance_runs(spec):
    return [run for run in planned(spec).runs if isinstance(run.measure, DistanceSettings)]


@pytest.mark.parametrize(
    "changes",
    [
        {"held_out": "all", "algorithm": ["trades", "erm"], "seed": [3, 4], "epsilon": [0, 0.1]},
        {"search": {"draws": 2, "selection": "leave_one_out"}},
        {"sigma": 0.25, "evaluate": {"attacks": []}, "algorithm": ["dann", "mat"]},
        {"dataset": ["pacs", "colored_mnist"], "held_out": "all"},
    ],
)
def test_distances_only_add_runs_and_the_stored_spec_repeats_them(changes):
    plain, plan = planned(quick_spec(**changes)), planned(quick_spec(**changes, distances={}))
    assert "distances" not in plain.spec
    assert [run for run in plan.runs if run in plain.runs] == plain.runs
    assert planned(plan.spec) == plan
    for run in plan.runs:
        assert RUN_SETTINGS.validate_python(RUN_SETTINGS.dump_python(run, mode="json")) == run
        if getattr(run.measure, "metric", None) in ("rfid", "discrepancy"):
            assert run.model.algorithm in ("at", "trades")
            assert (run.model.epsilon > 0, run.model.sigma, run.draws) == (True, None, 1)


def test_photographs_get_the_standard_network_at_its_own_size():
    spec = {"dataset": "pacs", "train": {"image_size": 32}, "distances": {"metrics": "FID"}}
    (run,) = distance_runs(spec)
    assert (run.measure.features, run.model.image_size, run.trains) == ("inception", 299, False)
    assert planned(spec).runs[0] == run


@one_database
def test_distances_that_cannot_be_measured_are_refused(api):
    for field, message, asked, changes in [
        ("features", "no pretrained or stored", {"features": "/tmp/weights.pth"}, {}),
        ("features", "no pretrained or stored", {"features": "https://example.org/w"}, {}),
        ("features", "no timm model", {"features": "timm:hf-hub:someone/model"}, {}),
        ("features", "no pretrained or stored", {"features": "small_cnn"}, {}),
        ("features", "no pretrained or stored", {"features": {"fid": ["trained"]}}, {}),
        ("features", "adversarially trained", {"features": "resnet18"}, {}),
        ("features", "adversarially trained", {"features": {"rfid": "inception"}}, {}),
        ("features", "withstands no attack", {"features": {"discrepancy": "inception"}}, {}),
        ("features", "not among", {"metrics": "fid", "features": {"rfid": "trained"}}, {}),
        ("features", "epsilon 0", {"metrics": "rfid"}, {"algorithm": "at", "epsilon": 0}),
        ("metrics", "Did you mean 'rfid'", {"metrics": "rfidd"}, {}),
        ("metrics", "at least 1", {"metrics": []}, {}),
        ("metrics", "defined only on", {"metrics": "d_avg"}, {"dataset": "pacs", "held_out": "P"}),
        ("max_examples", "from 4", {"max_examples": 1}, {}),
    ]:
        answer = api.post("/experiments", json=quick_spec(distances=asked, **changes))
        assert answer.status_code == 422, asked
        (error,) = answer.json()["errors"]
        assert error["field"].startswith(f"distances.{field}")
        assert message in error["message"]


def test_a_stored_model_must_have_the_colours_and_for_rfid_a_radius():
    trained, harmless = (
        run.model for run in planned(quick_spec(algorithm="at", epsilon=[0.1, 0])).runs
    )
    require_usable("id", trained, "rotated_mnist", "rfid")
    with pytest.raises(InputError, match="3 colour channels"):
        require_usable("id", trained, "pacs", "fid")
    with pytest.raises(InputError, match="adversarially trained"):
        require_usable("id", harmless, "rotated_mnist", "rfid")


def accuracy(recipe, environment):
    if recipe.algorithm == "erm":
        return 0
    if (recipe.held_out, recipe.seed) == ("75", 1) or recipe.held_out == "60":
        return None
    seed = [recipe.seed, int(recipe.held_out), int(environment)]
    return np.random.default_rng(seed).random()


def add_distances(database, experiment_id, features, values, **columns):
    with database.write() as connection:
        own = select(tables.results).filter_by(experiment_id=experiment_id)
        like = dict(connection.execute(own).mappings().first())
        del like["serial"]
        like |= {"metric": "fid", "setting_id": features, "epsilon": None, "ci_low": None}
        like["details"] = {"label": f"by {features}", "features": features, "n_sources": 9}
        rows = [
            like | columns | {"held_out": name, "value": value}
            for name, value in zip(DOMAINS, values, strict=True)
        ]
        connection.execute(insert(tables.results), rows)


def test_each_distance_is_correlated_with_each_settings_gap(api, database):
    spec = quick_spec(held_out="all", algorithm=["erm", "at"], seed=[0, 1])
    experiment_id = record(database, spec, accuracy, warnings=["oracle: it looked"])
    path = f"/experiments/{experiment_id}/distances"
    assert api.get(path).json() == {"items": [], "next": None}
    measured = {"one": [9, 4, 1, 2, 7, 8], "two": [3, 3, 5, 1, 0, 4]}
    for features, values in measured.items():
        add_distances(database, experiment_id, features, values)
    add_distances(database, experiment_id, "far", range(6), metric="discrepancy", epsilon=0.3)

    items = api.get(path).json()["items"]
    paired = [(i["distance"]["features"], (i["robustness"] or {}).get("algorithm")) for i in items]
    assert paired == [("one", "erm"), ("one", "at"), ("two", "erm"), ("two", "at"), ("far", None)]
    assert items[0]["correlation"] == {"n": 6, "pearson": None, "spearman": None}
    assert items[0]["robustness"]["warnings"] == ["oracle: it looked"]
    assert items[4]["correlation"] == {"n": 0, "pearson": None, "spearman": None}

    by_seed = {}
    for recipe in (run.model for run in planned(spec).runs if run.model.algorithm == "at"):
        if (target := accuracy(recipe, recipe.held_out)) is not None:
            sources = [accuracy(recipe, name) for name in DOMAINS if name != recipe.held_out]
            by_seed.setdefault(recipe.held_out, []).append(np.mean(sources) - target)
    gaps = list(map(np.mean, by_seed.values()))
    for item, values in zip((items[1], items[3]), measured.values(), strict=True):
        assert [point["distance"] for point in item["points"]] == values
        assert [point["seeds"] for point in item["points"]] == [2, 2, 2, 2, 0, 1]
        assert [point["gap"] for point in item["points"]] == pytest.approx(
            [*gaps[:4], None, gaps[4]]
        )
        known = values[:4] + values[5:]
        assert item["correlation"] == {
            "n": 5,
            "pearson": pytest.approx(scipy.stats.pearsonr(known, gaps)[0]),
            "spearman": pytest.approx(scipy.stats.spearmanr(known, gaps)[0]),
        }

    stored = api.get("/results", params={"metric": "fid"}).json()["items"]
    assert {row["ci_low"] for row in stored} == {None}

    first = api.get(path, params={"limit": 3}).json()
    rest = api.get(path, params={"limit": 3, "cursor": first["next"]}).json()
    assert (first["items"] + rest["items"], rest["next"]) == (items, None)
    assert api.get("/experiments/nothing/distances").status_code == 404
