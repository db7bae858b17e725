"""The work that the chaos test posts, and what a service holds once that is done."""

import json
from collections import Counter

from sqlalchemy import select

from shiftproof.spec.audit import AuditPlan, Questions
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.results.queries import Result
from support.own_data import IMAGES, clean, picture, zipped
from support.samples import quick_spec
from support.uploads import BINARY, DESCRIBED, weights

KINDS = ("plain", "search", "further_kinds", "plain", "audit", "plain", "plain")


def post(ask, until, number):
    """Post one experiment, after any uploads that it needs, and return its id.

    `ask` makes a request, and `until` waits for a check to come true.
    """
    spec = _audit(ask, until, number) if _kind(number) == "audit" else _training(number)
    return ask("POST", "/experiments", json=spec, headers={"Idempotency-Key": str(number)})["id"]


def _kind(number):
    return KINDS[number % len(KINDS)]


def _training(number):
    """An attacked and a certified run. Some are searches, and some have every other kind."""
    spec = quick_spec(
        seed=number,
        algorithm=("erm", "dann", "group_dro", "mat")[number % 4],
        sigma=0.25,
        train={"steps": 40, "checkpoint_every": 10, "batch_size": 4, "image_size": 12},
        search={"draws": 2 if _kind(number) == "search" else 1},
    )
    if _kind(number) == "further_kinds":
        spec["evaluate"] = {"attacks": "fast", "max_examples": 3, "min_distance": True}
        spec["evaluate"] |= {"corruptions": ["gaussian_noise", "fog"], "severities": [3]}
        spec["certify"] |= {"attack": True, "max_examples": 1, "radii": [0.1]}
    return spec


def _audit(ask, until, number):
    """New images and a new model, and the spec that `shiftproof audit` makes for the two."""
    first = number * len(IMAGES)
    files = {clean(*which): picture(first + at) for at, (*which, _) in enumerate(IMAGES)}
    named = {"name": f"upload-{number}"}
    dataset = ask("POST", "/datasets", params=named, content=zipped(files), headers=BINARY)
    added = ask(
        "POST", "/models", params=DESCRIBED | named, content=weights(number), headers=BINARY
    )

    def checked():
        model = ask("GET", f"/models/{added['id']}")
        assert model["status"] != "refused", model["error"]
        return model["status"] == "ready" and model

    asked = Questions(["clinic", "studio"], None, ["2/255"], None, [], True, ["contrast"], [5])
    return AuditPlan(until(checked), dataset, on_gpu=False, max_examples=4).spec(asked)


def contents(database, settings):
    """Every result row, and every file by the hash of its bytes."""
    artifacts = Artifacts(settings.artifacts_url)
    own = tables.results.c
    columns = [own[name] for name in Result.model_fields if name in own][2:]  # all but the two ids
    with database.read() as connection:
        rows = connection.execute(select(*columns)).all()
        kept = (tables.models, tables.evaluations)
        files = {name for table in kept for name in connection.scalars(select(table.c.artifact))}
    files.discard("")  # a beaten draw's
    assert all(artifacts.is_intact(name) for name in files)
    return {"rows": Counter(json.dumps(list(row), sort_keys=True) for row in rows), "files": files}
