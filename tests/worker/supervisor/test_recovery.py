"""Real workers that meet a kill, a full disk and a hang."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from shiftproof.store.db import tables
from shiftproof.store.queue.runs import MAX_CRASHES
from support.needs import lacking, one_database
from support.processes import SHIFTPROOF, answers, descendants, ended, eventually, free_port
from support.samples import quick_spec

LONG = {"steps": 400, "checkpoint_every": 40, "batch_size": 4, "image_size": 12}
SPEC = quick_spec(train=LONG, evaluate={"attacks": []})


def run_at(url, experiment):
    return httpx.get(f"{url}/runs/{experiment['runs'][0]['id']}").json()


@pytest.mark.slow
@one_database
def test_a_training_meets_kill_9_and_a_full_disk_and_ends_with_the_same_bits(
    commands, complete, artifact, tmp_path
):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        lacking("user namespaces, to mount a small disk")
    (disk := tmp_path / "disk").mkdir()
    port = free_port()
    script = 'mount -t tmpfs -o size=24m disk "$SHIFTPROOF_HOME" && exec "$0" serve --port "$1"'
    service = commands.start(
        "-rm", "sh", "-c", script, SHIFTPROOF, port, program="unshare", SHIFTPROOF_HOME=str(disk)
    )
    url, home = f"http://127.0.0.1:{port}", Path(f"/proc/{service.pid}/root{disk}")
    eventually(lambda: answers(f"{url}/healthz"))
    posted = httpx.post(f"{url}/experiments", json=SPEC).json()

    eventually(lambda: run_at(url, posted)["progress"] > 0.25)
    descendants(service)[-1].kill()
    eventually(lambda: run_at(url, posted)["attempt"] == 2)
    with suppress(OSError), (home / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))
    (run,) = ended(url, posted["id"])["runs"]
    assert run["status"] == "failed"
    assert "is full" in run["error"]

    (home / "filler").unlink()
    httpx.post(f"{url}/experiments/{posted['id']}/retry")
    assert ended(url, posted["id"])["status"] == "succeeded"
    tries = run_at(url, posted)["attempts"]
    assert [each["outcome"] for each in tries] == ["crashed", "failed", "succeeded"]
    assert tries[-1]["provenance"]["stages"][1]["resumed"]["step"] > 40

    alone, rows = complete(SPEC)
    (weights,) = home.glob("artifacts/models/*/*")
    assert weights.read_bytes() == artifact(tables.models, alone["runs"][0]["model_id"])
    assert len(httpx.get(f"{url}/results").json()["items"]) == len(rows)
    assert not list(home.glob("artifacts/checkpoints/*"))
    for file in home.glob("shiftproof.db*"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    with closing(sqlite3.connect(tmp_path / "shiftproof.db")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.slow
@one_database
def test_a_run_that_keeps_hanging_fails_with_its_log(api, settings, database, complete, commands):
    spec = quick_spec(train={"steps": 2, "image_size": 12}, evaluate={"attacks": []})
    complete(spec)
    (weights,) = settings.home.glob("artifacts/models/*/*")
    assert (
        "none of this database's" in commands.run("worker", SHIFTPROOF_ARTIFACTS_URL="other").stderr
    )
    weights.unlink()
    os.mkfifo(weights)  # opening it never ends, as on a dead network disk
    posted = api.post("/experiments", json=spec).json()
    with database.write() as connection:
        connection.execute(tables.runs.update().values(crashes=MAX_CRASHES - 1))

    with (commands.folder / "log").open("w+") as output:
        variables = {"SHIFTPROOF_STALL_SECONDS": "8", "SHIFTPROOF_LOG_FORMAT": "json"}
        worker = commands.start("worker", stderr=output, **variables)
        path = f"/runs/{posted['runs'][0]['id']}"
        error = eventually(lambda: api.get(path).json()["error"])
        worker.terminate()
        assert worker.wait(60) == 0
        output.seek(0)
        lines = list(map(json.loads, output))
    assert "no progress for 8 s" in error
    assert f"{path}/log" in error
    assert "storage.py" in api.get(f"{path}/log").text
    assert {line.get("run_id") for line in lines} == {None, posted["runs"][0]["id"]}
    assert api.get("/workers").json()["items"] == []
