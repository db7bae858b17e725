"""Progress, events, attempts, workers and metrics."""

import asyncio
import json
from datetime import timedelta

import pytest
from fastapi import Request
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from shiftproof.api.auth import Access, Guard
from shiftproof.api.watcher import Watcher
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.store.access import tokens
from shiftproof.store.db.tables import now
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.queue import runs, workers
from shiftproof.store.queue.claims import ClaimingWorker, claim_next
from support.needs import one_database
from support.samples import folder_spec, quick_spec, write_folders

DIGITS = {"rotated_digits": scan(DATASETS["rotated_digits"], None).summary()}


def report(database, name, within=60, **changes):
    row = {"id": name, "host": name, "place": "cpu", "device": "cpu", "version": "1"}
    row |= {"data_root": "", "started_at": now(), "datasets": DIGITS}
    workers.report(database, row | changes, within)


def test_time_left_follows_from_the_runs_so_far(api, database):
    path = api.post("/experiments", json=quick_spec(seed=list(range(7)))).headers["Location"]
    assert api.get(path).json()["seconds_left"] is None
    done, early, late = (claim_next(database, 60) for _ in range(3))
    runs.note(database, done, started_at=now() - timedelta(seconds=1000))
    runs.succeed(database, done, [])
    runs.note(database, early, progress=0.5)
    runs.note(
        database, late, started_at=now() - timedelta(seconds=900), progress=0.9, seconds_left=100
    )
    seen = api.get(f"{path}?runs=false").json()
    # Two workers share half a run, 100 s, and four runs of 1,000 s.
    assert seen["seconds_left"] == pytest.approx((500 + 100 + 4000) / 2, rel=0.05)
    assert seen["progress"] == pytest.approx(2.4 / 7)
    assert (seen["runs"], seen["counts"]["queued"], seen["counts"]["running"]) == ([], 4, 2)


@one_database
@pytest.mark.parametrize("last", ["end", "deleted", "revoked"])
def test_events_follow_an_experiment_to_its_end(api, database, monkeypatch, last):
    posted = api.post("/experiments", json=quick_spec()).json()["id"]
    token = tokens.create(database, "watcher", may_write=False)

    def story():
        yield
        claim = claim_next(database, 60)
        runs.note(database, claim, stage="training", progress=0.5, seconds_left=9)
        yield
        {
            "end": lambda: runs.succeed(database, claim, []),
            "deleted": lambda: experiments.remove(database, posted),
            "revoked": lambda: tokens.revoke(database, "watcher"),
        }[last]()
        yield

    steps = story()

    async def next_second(_):
        next(steps)

    monkeypatch.setattr("shiftproof.api.watcher.sleep", next_second)
    answer = api.get(f"/experiments/{posted}/events", headers={"Authorization": f"Bearer {token}"})
    assert answer.headers["Content-Type"].startswith("text/event-stream")
    events = [
        dict(line.split(": ", 1) for line in block.splitlines())
        for block in answer.text.strip().split("\n\n")
    ]
    assert [each["event"] for each in events] == ["progress"] * 2 + [last] * (last != "revoked")
    queued, going = (json.loads(each["data"]) for each in events[:2])
    assert (queued["status"], queued["notice"]) == ("queued", "No worker is running.")
    assert [(each["stage"], each["seconds_left"]) for each in going["running"]] == [("training", 9)]


def test_workers_say_what_they_are_doing(api, database):
    run_id = api.post("/experiments", json=quick_spec()).json()["runs"][0]["id"]
    for name in ("busy", "idle", "stopped"):
        report(database, name)
    report(database, "starting", device=None)
    report(database, "unfit", problem="no GPU")
    report(database, "lost", within=-1)
    workers.deregister(database, ["stopped"])
    claim_next(database, 60, ClaimingWorker("busy"))
    listed = api.get("/workers").json()["items"]
    assert [each["status"] for each in listed] == ["busy", "idle", "lost", "starting", "unfit"]
    assert all(each["status"] == each["id"] for each in listed)
    assert listed[0]["run_id"] == run_id
    report(database, "reborn", host="lost")
    assert "lost" not in [each["id"] for each in api.get("/workers").json()["items"]]


def test_a_dataset_that_only_a_worker_has_is_accepted_and_forecast(
    api, database, settings, complete, tmp_path
):
    assert api.post("/experiments", json=folder_spec()).status_code == 422
    write_folders(settings.data)
    complete(folder_spec(train={"steps": 1}, evaluate={"attacks": []}))
    remote = scan(DATASETS["vlcs"], settings.data).summary()
    settings.data.rename(tmp_path / "elsewhere")

    report(database, "digits")
    report(database, "far", within=-1, datasets={"vlcs": remote})
    again = folder_spec(train={"steps": 1}, evaluate={"attacks": []})
    assert api.post("/experiments?dry_run=true", json=again).json()["reused_trainings"] == 1
    assert api.post("/experiments", json=again).json()["notice"] == "No running worker has vlcs."
    datasets = {each["name"]: each for each in api.get("/datasets").json()["items"]}
    assert (datasets["vlcs"]["available"], datasets["vlcs"]["domains"]["SUN09"]) == (True, 20)


def test_each_attempt_keeps_its_outcome(api, database):
    posted = api.post("/experiments", json=quick_spec()).json()
    runs.crashed(database, claim_next(database, 60), "it blew up")
    runs.requeue(database, claim_next(database, 60), "stopping")
    claim_next(database, -1)
    runs.expire_leases(database)
    claim_next(database, 60)
    api.post(f"/experiments/{posted['id']}/cancel")
    path = f"/runs/{posted['runs'][0]['id']}"
    outcomes = [each["outcome"] for each in api.get(path).json()["attempts"]]
    assert outcomes == ["crashed", "handed_back", "crashed", "cancelled"]
    assert api.get(f"{path}/log").text.startswith("--- attempt 1: crashed, it blew up\n")
    api.delete(f"/experiments/{posted['id']}")
    assert [api.get(each).status_code for each in (path, f"{path}/log", "/runs/%00")] == [404] * 3


def test_metrics_parse_and_count_what_is_stored(api, database):
    api.post("/experiments", json=quick_spec(seed=[0, 1, 2, 3]))
    runs.fail(database, claim_next(database, 60), "broken")
    claim_next(database, -1)
    report(database, "one")
    api.get("/anything/typed")
    families = text_string_to_metric_families(api.get("/metrics").text)
    values = {
        (each.name, *each.labels.values()): each.value for f in families for each in f.samples
    }
    assert (
        values.items()
        >= {
            ("shiftproof_runs", "queued"): 2,
            ("shiftproof_runs", "succeeded"): 0,
            ("shiftproof_queued_runs", "rotated_digits"): 2,
            ("shiftproof_attempts", "failed"): 1,
            ("shiftproof_workers", "idle"): 1,
            ("shiftproof_lapsed_leases",): 1,
            ("shiftproof_broker_up",): 1,
            ("shiftproof_http_request_seconds_count", "POST", "/experiments", "202"): 1,
            ("shiftproof_http_request_seconds_count", "GET", "other", "404"): 1,
        }.items()
    )


@one_database
def test_streams_share_their_reads(api, database, monkeypatch):
    monkeypatch.setattr("shiftproof.api.watcher._LOOK_SECONDS", 0.01)
    posted = [api.post("/experiments", json=quick_spec()).json()["id"] for _ in range(20)]
    token = tokens.create(database, "watcher", may_write=False)
    headers = [(b"authorization", f"Bearer {token}".encode())]
    watcher = Watcher(database, Guard(database, Access.TOKENS_ONLY, ""))
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *_: statements.append(1))

    async def look(names):
        statements.clear()
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
        requests = [Request(scope | {"headers": headers}) for _ in names]
        seen = await asyncio.gather(*map(watcher.next_look, names, requests))
        return [each.progress.status for each in seen], len(statements)

    async def story():
        await look(posted)
        many, one = await look(posted * 5), await look(posted[:1])
        assert many == (["queued"] * 100, one[1])
        experiments.cancel(database, posted[0])
        assert (await look(posted[:2]))[0] == ["cancelled", "queued"]

    asyncio.run(story())
