import gc
import re

import pytest
from fastapi.testclient import TestClient

from shiftproof.api.app import create_app
from shiftproof.spec.schema import Certify, Evaluate, Search, Spec, Train
from shiftproof.store.results.queries import Result
from shiftproof.store.settings import Settings
from support.needs import one_database
from support.processes import ROOT, free_port
from support.samples import quick_spec, write_folders


@one_database
def test_datasets_say_what_is_on_disk(api, settings):
    write_folders(settings.data)
    datasets = {item["name"]: item for item in api.get("/datasets").json()["items"]}
    assert {name for name in datasets if datasets[name]["available"]} == {"rotated_digits", "vlcs"}
    assert datasets["vlcs"]["domains"]["SUN09"] == 20
    assert datasets["vlcs"]["classes"] == ["bird", "car", "chair", "dog", "person"]
    assert datasets["pacs"]["domains"]["sketch"] == 3929
    assert "shiftproof data fetch pacs" in datasets["pacs"]["problem"]


@one_database
def test_every_listed_hyperparameter_is_accepted_at_its_limits(api):
    algorithms = api.get("/algorithms").json()["items"]
    assert {"erm", "at"} <= {algorithm["name"] for algorithm in algorithms}
    for algorithm in algorithms:
        for limit in ("minimum", "maximum"):
            hparams = {each["name"]: each[limit] for each in algorithm["hparams"]}
            spec = quick_spec(algorithm=algorithm["name"], train={"hparams": hparams})
            spec |= (
                {"sigma": 0.25, "evaluate": {"attacks": []}} if "consistency_eta" in hparams else {}
            )
            assert api.post("/experiments", json=spec).json()["spec"]["train"]["hparams"] == hparams


@one_database
def test_the_manual_covers_every_route_field_and_column(api):
    manual = (ROOT / "docs/reference/api.md").read_text()
    document = api.get("/openapi.json").json()
    for path in document["paths"]:
        assert re.sub(r"\{\w+_id\}", "{id}", path) in manual
    for model in (Spec, Train, Search, Evaluate, Certify, Result):
        for name in model.model_fields:
            assert re.search(rf"[`.]{name}[`.]", manual), name
    (example,) = document["components"]["schemas"]["Spec"]["examples"]
    assert api.post("/experiments", json=example).status_code == 202


def test_a_healthy_service_is_ready(api):
    assert [api.get(path).status_code for path in ("/healthz", "/readyz", "/docs", "/")] == [
        200
    ] * 4


@pytest.mark.parametrize(("dead", "cause"), [(True, "does not answer"), (False, "migrate")])
def test_a_dead_or_empty_database_is_not_ready(tmp_path, dead, cause):
    url = {"database_url": f"postgresql://me:secret@127.0.0.1:{free_port()}/db"} if dead else {}
    with TestClient(create_app(Settings(home=tmp_path, **url))) as api:
        ready = api.get("/readyz")
        assert (api.get("/healthz").status_code, ready.status_code) == (200, 503)
        assert cause in ready.text
        assert "secret" not in ready.text


def test_a_spec_is_accepted_while_the_broker_is_down(settings, database):
    down = settings.model_copy(update={"broker_url": f"redis://127.0.0.1:{free_port()}/0"})
    with TestClient(create_app(down), "http://localhost") as api:
        assert "broker" in api.get("/readyz").json()["detail"]
        assert api.post("/experiments", json=quick_spec()).status_code == 202


@one_database
def test_health_checks_leave_no_connection_to_the_embedded_broker_open(api):
    gc.disable()  # a server collects seldom
    try:
        assert {api.get("/readyz").status_code for _ in range(40)} == {200}
    finally:
        gc.enable()
