"""Store a small service's state in today's format, for later releases to open."""

import json
import platform
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from fastapi.testclient import TestClient

from shiftproof.api.app import create_app
from shiftproof.core.catalogue.configs import TRAINING_VERSION
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.store.access import tokens
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import migration
from shiftproof.store.db.database import Database
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.store.settings import Settings
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.executor.attempt import attempt
from support.dataset_forms import FORMS
from support.own_data import CLASSES, tree, zipped
from support.processes import ROOT
from support.samples import quick_spec
from support.servers import create_database, postgres_programs, postgres_server
from support.sweep_records import point, send
from support.working import work

STORED = ROOT / "tests/store/stored"
_TRAINING = {"steps": 6, "checkpoint_every": 3, "batch_size": 4, "image_size": 8}


def load(name, settings, scratch):
    """Put a stored service where the settings say, and return what was recorded of it."""
    kind = "sqlite" if settings.database_url.startswith("sqlite") else "postgres"
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
    (scratch / kind).rename(settings.home)
    if kind == "postgres":
        restore = [postgres_programs() / "pg_restore", "--no-owner", "--exit-on-error"]
        dump = settings.home / "shiftproof.dump"
        subprocess.run([*restore, f"--dbname={settings.database_url}", dump], check=True)
    return json.loads((settings.home / "expected.json").read_text())


def training_on(dataset):
    small = {"held_out": "field", "train": _TRAINING | {"recipe": "published"}}
    return {"dataset": dataset, "evaluate": {"attacks": []}, **small}


def measuring_on(dataset):
    return {"dataset": dataset, "model": "net", "held_out": "field", "evaluate": {"attacks": []}}


def _bring_own_work(api):
    """Datasets, a model that is measured on each, and an imported sweep. Returns their paths."""
    send(api, point(0, 0.25, 0.5), point(10, 0.75, 0.625))
    binary = {"Content-Type": "application/octet-stream"}
    api.post("/datasets?name=mine", content=zipped(tree()), headers=binary).raise_for_status()
    weights = safetensors.torch.save(
        Classifier(Blueprint("small_cnn", 3, 8, len(CLASSES)))
        .to(memory_format=torch.contiguous_format)
        .state_dict()
    )
    card = {"name": "net", "backbone": "small_cnn", "classes": CLASSES, "image_size": 8}
    card["normalisation"] = "none"
    api.post("/models", content=weights, params=card, headers=binary).raise_for_status()
    spec = {"dataset": "mine", "model": "net", "held_out": "field", "evaluate": {"attacks": "fgsm"}}
    api.post("/experiments", json=spec).raise_for_status()
    for name, files in FORMS.items():
        api.post(f"/datasets?name={name}", content=zipped(files), headers=binary).raise_for_status()
        _post_with_key(api, f"measure {name}", measuring_on(name))
    _post_with_key(api, "train nested", training_on("nested"))
    return [f"/datasets/{name}" for name in ("mine", *FORMS)]


def _post_with_key(api, key, spec):
    api.post("/experiments", json=spec, headers={"Idempotency-Key": key}).raise_for_status()


def _live_a_little(settings):
    """Runs in every state, one of them half trained. Returns a token, and the API's answers."""
    with (
        closing(Database(settings.database_url)) as database,
        TestClient(create_app(settings), "http://localhost") as api,
    ):
        migration.migrate(database)
        token = tokens.create(database, "fixture", may_write=True)
        api.headers["Authorization"] = f"Bearer {token}"

        def post(**changes):
            posted = api.post("/experiments", json=quick_spec(train=_TRAINING, **changes))
            return posted.headers["Location"]

        own = _bring_own_work(api)
        finished = post(sigma=0.25, name="finished é", tags=["kept"])
        post(seed=4, search={"draws": 2})  # which discards one
        work(settings, database)
        _post_with_key(api, "train deep", training_on("deep"))
        runs.fail(database, claim_next(database, 600), "a cause")
        api.post(f"{post(seed=2, search={'draws': 2})}/cancel")
        post(seed=3, name="half trained")
        job = RunContext(
            claim_next(database, 600), settings, database, Artifacts(settings.artifacts_url)
        )
        job.pulse = job.stopping.set  # at its first step
        attempt(job)
        runs.requeue(database, job.claim, "its worker was told to stop")

        listed = api.get("/experiments").json()["items"]
        paths = ["/experiments", "/results?limit=1000", "/models", *own]
        paths += [f"{finished}/curves", f"{finished}/certificates"]
        paths += [f"/runs/{run['id']}" for each in listed for run in each["runs"]]
        answers = {path: api.get(path).json() for path in paths}
        return {"token": token, "answers": answers, "training_version": TRAINING_VERSION}


def main(label=None):
    target = STORED / f"{label or migration._revisions()[0]}.tar.xz"
    with TemporaryDirectory() as scratch, postgres_server() as server:
        folder, url = Path(scratch), create_database(server.port, "stored")
        for name, changes in (("sqlite", {}), ("postgres", {"database_url": url})):
            home = folder / name
            expected = _live_a_little(Settings(home=home, **changes))
            (home / "expected.json").write_text(json.dumps(expected))
        dump = [postgres_programs() / "pg_dump", "--format=custom", "--compress=0", url]
        subprocess.run([*dump, f"--file={home / 'shiftproof.dump'}"], check=True)

        def anonymous(member):
            wanted = not Path(member.name).name.startswith(
                ("broker", "cache", "shiftproof.db-reserve")
            )
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            return member if wanted else None

        STORED.mkdir(exist_ok=True)
        with tarfile.open(target, "x:xz") as archive:
            for name in ("sqlite", "postgres"):
                archive.add(folder / name, name, filter=anonymous)


if __name__ == "__main__":
    platform.node = lambda: "fixture"  # provenance would name this machine
    main(*sys.argv[1:])
