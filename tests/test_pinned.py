"""What users' programs and stored work rely on: identities, the API's shape and import paths."""

import json
import re
from pkgutil import resolve_name

import numpy as np
import pytest
from sqlalchemy import select

from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.store.db import tables
from support.needs import one_database
from support.processes import ROOT
from support.samples import quick_spec
from support.simulated import SIDE, SITES, clean_spec, register, upload

TINY = {"steps": 2, "image_size": 12}
SPECS = {
    "attacks": quick_spec(algorithm=["erm", "at"], train=TINY, evaluate={"epsilons": [0.05]}),
    "published": quick_spec(protocol="published", train=TINY, sigma=0.25, smoothing="rotation"),
    "fixed": quick_spec(train=TINY, sigma=0.25, certify={"method": "fixed", "radii": [0, 0.1]}),
    "distances": quick_spec(
        train=TINY, distances={"metrics": ["d_avg", "fid", "discrepancy"], "max_examples": 20}
    ),
    "own data": clean_spec("mine", steps=2, train={"augment": "flip"}),
    "upload": {"dataset": "mine", "model": "net", "sigma": 0.25, "held_out": "c"}
    | {"evaluate": {"attacks": "fgsm"}, "certify": {"samples": 20, "radii": [0]}},
}


@pytest.fixture
def assert_pinned(tmp_path):
    def check(name, found):
        pinned, text = ROOT / "tests/pinned" / name, json.dumps(found, indent=1, sort_keys=True)
        (tmp_path / name).write_text(text + "\n")
        cure = f"If the change is meant, copy {tmp_path / name} to {pinned}"
        assert pinned.exists(), cure
        assert json.loads(text) == json.loads(pinned.read_text()), cure

    return check


@one_database
def test_models_evaluations_and_settings_keep_their_identities(
    api, complete, database, assert_pinned
):
    pixels = np.random.RandomState(0).randint(256, size=(len(SITES), 20, 8 * 8 * 3), dtype=np.uint8)
    files = {
        f"{site}/{'xy'[at % 2]}/{site}{at // 2}{at % 2}/0.ppm": b"P6 8 8 255 " + image.tobytes()
        for site, images in zip(SITES, pixels, strict=True)
        for at, image in enumerate(images)
    }
    register(api, "mine", files)
    network = Classifier(Blueprint("small_cnn", 3, SIDE, 2))
    for tensor in network.state_dict().values():
        tensor.zero_()
    upload(api, "net", ["x", "y"], network)
    found = {}
    for name, spec in SPECS.items():
        experiment, rows = complete(spec)
        assert experiment["status"] == "succeeded", experiment["runs"]
        own = select(tables.runs.c.settings).filter_by(experiment_id=experiment["id"])
        with database.read() as connection:
            stored = connection.scalars(own.order_by("serial")).all()
        # A distance's evaluation follows from the weights, whose last bits differ by machine.
        measured = [row for row in rows if row["ci_low"] is not None]
        found[name] = {
            "runs": [json.dumps(each, sort_keys=True) for each in stored],
            "models": sorted({row["model_id"] for row in rows} - {None}),
            "evaluations": sorted({row["evaluation_id"] for row in measured}),
            "settings": sorted({row["setting_id"] for row in rows}),
        }
    assert_pinned("identities.json", found)


def without_prose(document):
    if isinstance(document, list):
        return list(map(without_prose, document))
    if not isinstance(document, dict):
        return document
    return {
        name: without_prose(value)
        for name, value in document.items()
        if not (name in ("description", "summary") and isinstance(value, str))
    }


@one_database
def test_the_api_keeps_its_paths_and_schemas(api, assert_pinned):
    document = without_prose(api.get("/openapi.json").json())
    parts = {**document["paths"], **document["components"]["schemas"]}
    assert_pinned(
        "openapi.json", {name: json.dumps(each, sort_keys=True) for name, each in parts.items()}
    )


def test_the_manuals_import_paths_stay(assert_pinned):
    manual = "\n".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    paths = set(re.findall(r'"(shiftproof\.[\w.]+:\w+)"', manual))
    for module, names in re.findall(r"^from (shiftproof\S*) import (.+)", manual, re.MULTILINE):
        paths |= {f"{module}:{name}" for name in names.split(", ")}
    assert all(map(resolve_name, paths))
    assert_pinned("imports.json", sorted(paths))
