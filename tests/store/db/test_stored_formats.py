"""What each release stored opens, whole, in this one."""

from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from shiftproof.api.app import create_app
from shiftproof.core.catalogue.configs import TRAINING_VERSION
from shiftproof.core.networks.classifier import Classifier
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import migration, tables
from shiftproof.store.db.database import Database
from support.snapshot import STORED, load
from support.working import work

KEPT = tables.models.c.status != "discarded"


def holds(found, expected):
    """A later release may add fields, and may change or drop none."""
    if isinstance(expected, dict):
        return all(name in found and holds(found[name], each) for name, each in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def test_the_current_format_is_stored():
    assert (STORED / f"{migration._revisions()[0]}.tar.xz").exists(), (
        "see docs/how-to/development.md"
    )


@pytest.mark.parametrize("stored", sorted(path.name.split(".")[0] for path in STORED.iterdir()))
def test_a_stored_service_answers_as_it_did_and_goes_on(stored, settings, tmp_path):
    expected = load(stored, settings, tmp_path)
    with (
        closing(Database(settings.database_url)) as database,
        TestClient(create_app(settings), "http://localhost") as api,
    ):
        migration.migrate(database)
        assert api.get("/results").status_code == 401
        api.headers["Authorization"] = f"Bearer {expected['token']}"
        for path, answer in expected["answers"].items():
            if defaults := answer.pop("defaults", None):
                recipe = defaults.get("recipe", "published")  # the only one before schema 0009
                spec = {"dataset": answer["name"], "train": {"recipe": recipe}}
                (run, *_) = api.post("/experiments?dry_run=true", json=spec).json()["runs"]
                assert holds(run | run["train"], defaults)
            assert holds(api.get(path).json(), answer), path
        artifacts = Artifacts(settings.artifacts_url)
        with database.read() as connection:
            for name in connection.scalars(select(tables.models.c.artifact).where(KEPT)):
                Classifier.from_bytes(artifacts.get(name))
            outcomes = connection.scalars(select(tables.evaluations.c.artifact)).all()
        assert all(map(artifacts.get, outcomes))

        work(settings, database)
        (run,) = api.get("/experiments").json()["items"][0]["runs"]
        assert run["status"] == "succeeded"
        training = api.get(f"/runs/{run['id']}").json()["attempts"][-1]["provenance"]["stages"][1]
        if expected.get("training_version", 1) == TRAINING_VERSION:
            assert training["resumed"]["step"] > 0
        else:  # no model may be half of one method and half of another
            assert not training.get("resumed")
        if "/datasets/mine" in expected["answers"]:
            spec = {"dataset": "mine", "model": "net", "evaluate": {"attacks": []}}
            again = api.post("/experiments", json=spec).headers["Location"]
            work(settings, database)
            assert api.get(again).json()["status"] == "succeeded"
