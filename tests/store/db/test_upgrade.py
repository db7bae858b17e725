"""Datasets and experiments from before groups, splits and protocols go on after an upgrade."""

import pytest

from shiftproof.cli import doctor_checks
from shiftproof.core.errors import code_of
from shiftproof.store.db import migration
from support.dataset_forms import FORMS
from support.needs import one_database
from support.own_data import zipped
from support.services import run_command, service
from support.snapshot import load, measuring_on, training_on
from support.uploads import BINARY
from support.working import work


@pytest.fixture
def upgraded(settings, tmp_path):
    """The service that commit 0ab0e05 wrote, with nothing left in its queue."""
    token = load("0006-datasets", settings, tmp_path)["token"]
    with service(settings) as opened:
        migration.migrate(opened.database)
        opened.api.headers["Authorization"] = f"Bearer {token}"
        unfinished = opened.api.get("/experiments").json()["items"][0]
        opened.api.post(f"/experiments/{unfinished['id']}/cancel")
        yield opened


def post(to, spec, key=""):
    return to.api.post("/experiments", json=spec, headers={"Idempotency-Key": key})


def rows(of, experiment):
    """Once its run is done: the target's clean row, and then the sources'."""
    work(of.settings, of.database)
    (run,) = of.api.get(f"/experiments/{experiment['id']}").json()["runs"]
    assert run["status"] == "succeeded", run["error"]
    filters = {"experiment_id": experiment["id"], "metric": "clean"}
    return of.api.get("/results", params=filters).json()["items"]


def sizes(found):
    return [row["n"] for row in found]


def codes(found):
    return {code_of(warning) for row in found for warning in row["warnings"]}


def test_each_dataset_is_measured_and_trained_on_as_a_new_one_would_be(upgraded):
    measured, trained = (
        {name: rows(upgraded, post(upgraded, spec(name)).json()) for name in ("mine", *FORMS)}
        for spec in (measuring_on, training_on)
    )
    assert sizes(measured["split"]) == sizes(trained["split"]) == [6, 6, 6]
    assert [row["details"]["groups"] for row in measured["nested"]] == [9, 9, 9]
    assert [row["details"]["groups"] for row in trained["nested"]] == [8, 2, 2]
    assert measured["deep"][0]["details"]["white_level"] == 4095
    assert {row["protocol"] for found in trained.values() for row in found} == {"separate"}

    earlier = rows(upgraded, post(upgraded, measuring_on("deep"), "measure deep").json())
    assert "dim_images" in codes(earlier) - codes(measured["deep"])
    for column in ("evaluation_id", "setting_id"):
        assert earlier[0][column] != measured["deep"][0][column]


@one_database
def test_a_manifests_groups_and_split_count_once_it_is_added_again(upgraded, capsys, monkeypatch):
    monkeypatch.setattr(doctor_checks, "find_spec", lambda _: None)  # starting torch takes seconds
    before = rows(upgraded, post(upgraded, measuring_on("manifest")).json())
    assert (sizes(before), "unread_columns" in codes(before)) == ([18, 18, 18], True)
    assert "columns: mine, manifest, deep" in run_command(capsys, upgraded.settings, "doctor")[1]

    for name, files in FORMS.items():
        added = upgraded.api.post(f"/datasets?name={name}", content=zipped(files), headers=BINARY)
        assert added.status_code == 200, added.text
    after = rows(upgraded, post(upgraded, measuring_on("manifest")).json())
    assert (sizes(after), after[0]["details"]["groups"]) == ([6, 6, 6], 3)
    assert "unread_columns" not in codes(after)
    assert "columns: mine. " in run_command(capsys, upgraded.settings, "doctor")[1]


def test_a_submission_that_is_repeated_across_the_upgrade_makes_no_experiment(upgraded):
    stored = upgraded.api.get("/experiments").json()["items"]
    spec = training_on("nested")
    assert post(upgraded, spec, "train nested").json() in stored
    assert post(upgraded, measuring_on("split"), "measure split").json() in stored
    for other in ({"seed": 1}, {"train": spec["train"] | {"augment": "flip"}}):
        refusal = post(upgraded, spec | other, "train nested").json()
        assert refusal["errors"][0]["field"] == "Idempotency-Key"
    assert upgraded.api.get("/experiments").json()["items"] == stored


@one_database
def test_an_experiment_is_shown_reported_and_retried_under_its_own_protocol(upgraded):
    finished = post(upgraded, training_on("nested"), "train nested").json()
    for page in (f"/ui/experiments/{finished['id']}", f"/experiments/{finished['id']}/report"):
        shown = upgraded.api.get(page)
        assert (shown.status_code, "nested_folders" in shown.text) == (200, True)

    failed = post(upgraded, training_on("deep"), "train deep").json()
    assert failed["status"] == "failed"
    retried = rows(upgraded, upgraded.api.post(f"/experiments/{failed['id']}/retry").json())
    assert ({row["protocol"] for row in retried}, sizes(retried)) == ({"published"}, [15, 3, 3])


@one_database
def test_a_trained_model_is_scored_again_on_no_group_that_made_it(upgraded):
    earlier = rows(upgraded, post(upgraded, training_on("nested"), "train nested").json())
    spec = {"dataset": "nested", "model": earlier[0]["model_id"], "evaluate": {"attacks": []}}
    again = rows(upgraded, post(upgraded, spec).json())
    assert (again[0]["n"], again[0]["value"]) == (earlier[0]["n"], earlier[0]["value"])
    assert sum(sizes(again)) < sum(sizes(earlier))
