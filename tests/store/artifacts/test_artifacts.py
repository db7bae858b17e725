"""The artifact store, in a folder and on a real S3 server, and cleaning it."""

import errno
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest
from sqlalchemy import select

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError, LostError
from shiftproof.store.cleanup import Cleaner
from shiftproof.store.db import tables
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.submission import draft
from shiftproof.store.models import cache
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from support.needs import one_database
from support.processes import free_port
from support.samples import planned, quick_spec
from support.servers import S3_KEY, S3_SECRET, s3_server

NOW = timedelta(seconds=-5)


def s3_url(endpoint, secret=S3_SECRET, place="lab/a folder"):
    return f"s3://{S3_KEY}:{quote(secret, safe='')}@{place}?endpoint={endpoint}"


def small(**changes):
    return quick_spec(train={"steps": 2, "image_size": 12}, evaluate={"attacks": []}, **changes)


@pytest.mark.slow
@one_database
def test_s3_holds_a_run_and_refuses_wrong_keys(api, settings, database, complete, monkeypatch):
    with s3_server() as endpoint:
        monkeypatch.setitem(vars(settings), "artifacts_url", s3_url(endpoint))
        store = Artifacts(settings.artifacts_url)
        store.require_writable()
        assert complete(small())[0]["status"] == "succeeded"
        assert complete(small(name="again"))[0]["runs"][0]["reused"]
        assert not (settings.home / "artifacts").exists()

        stray = store.put("models/stray/", b"weights")
        assert store.get(stray) == b"weights"
        assert [file.name for file in Cleaner(database, store, NOW).remove()] == [stray]
        assert store.get(stray) is None
        folders = {file.name.partition("/")[0] for file in store.listed()}
        assert folders == {"models", "evaluations", "thumbnails"}

        large = settings.home / "large"
        large.write_bytes(bytes(range(256)) * 40_000)
        name = store.put_file("datasets/one/", large, ".tar")
        assert b"".join(store.stream(name)) == large.read_bytes()
        store.discard(name)
        with pytest.raises(LostError, match="missing"):
            next(store.stream(name))

        for url in (s3_url(endpoint, "not-the-secret"), s3_url(f"http://127.0.0.1:{free_port()}")):
            # An outage must not pass for a lost file, or its model would be trained again.
            with pytest.raises(ArtifactsError, match="cannot be read") as refusal:
                Artifacts(url).get(next(store.listed()).name)
            assert "secret" not in str(refusal.value)


def test_an_upload_to_s3_carries_no_checksum_that_a_store_could_refuse():
    sent = []

    class Recorder(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # the client awaits 100 Continue

        def do_PUT(self):
            sent.append((str(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.send_header("Connection", "close")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        Artifacts(s3_url(f"http://127.0.0.1:{server.server_port}")).put("models/one/", b"weights")
    ((headers, body),) = sent
    assert body == b"weights"
    assert "checksum" not in headers.lower()


@pytest.mark.parametrize("url", ["s3://", "s3://key:hunter22@", "s3://k:hunter22@b?endpont=x"])
def test_a_bad_s3_url_is_explained_without_its_secret(url):
    with pytest.raises(ShiftproofError, match="s3://BUCKET/FOLDER") as refusal:
        Artifacts(url)
    assert "hunter22" not in str(refusal.value)


def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        Artifacts(str(tmp_path)).put("models/one/", b"weights")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_cleaning_takes_only_what_nothing_needs(api, settings, database, complete):
    store = Artifacts(settings.artifacts_url)
    kept, deleted = (complete(small(seed=seed))[0] for seed in (0, 1))
    api.delete(f"/experiments/{deleted['id']}")
    marks = {}
    for seed, fate in enumerate(("failed", "cancelled", "running"), 2):
        experiment_id = draft(planned(small(seed=seed))).store(database)
        claim, marks[fate] = claim_next(database, 60), store.put(f"checkpoints/{fate}-", b"state")
        cache.move_checkpoint(database, claim, fate, marks[fate])
        if fate == "failed":
            runs.fail(database, claim, "the disk was full")
        elif fate == "cancelled":
            experiments.cancel(database, experiment_id)
    stray = store.put("evaluations/stray/", b"outcomes")
    (foreign := store.folder / "models" / "notes.safetensors").write_text("mine")

    def removed(*arguments, **options):
        return {file.name for file in Cleaner(database, store, *arguments, **options).remove()}

    assert removed(timedelta(hours=1), unused_models=True) == set()
    assert {file.name for file in Cleaner(database, store, NOW).find()} == {
        stray,
        marks["cancelled"],
    }
    assert removed(NOW) == {stray, marks["cancelled"]}
    of_a_model = 1 + 6 * 2  # its weights, and each domain's outcomes and names
    assert len(removed(NOW, unused_models=True)) == of_a_model
    with database.read() as connection:
        names = [
            name
            for table in (tables.models, tables.evaluations, tables.checkpoints, tables.thumbnails)
            for name in connection.scalars(select(table.c.artifact))
        ]
    assert sorted(names) == sorted(file.name for file in store.listed())
    assert sum(not name.startswith("thumbnails") for name in names) == of_a_model + 2
    assert foreign.exists()
    assert api.get(f"/models/{kept['runs'][0]['model_id']}").status_code == 200


@one_database
def test_cleaning_refuses_files_that_belong_to_another_database(settings, database):
    store = Artifacts(settings.artifacts_url)
    name = store.put("models/theirs/", b"weights")
    with pytest.raises(ShiftproofError, match="Nothing was removed"):
        Cleaner(database, store, NOW).remove()
    assert store.get(name)


def test_a_disk_that_is_unmounted_is_an_outage_and_not_a_loss(tmp_path):
    store = Artifacts(str(tmp_path / "disk"))
    store.mark()
    store.insist_on_mark()
    name = store.put("models/one/", b"weights")
    assert store.get("models/other") is None
    store.folder.rename(tmp_path / "away")
    for use in (lambda: store.get(name), lambda: store.put("models/two/", b"more")):
        with pytest.raises(ArtifactsError, match="Mount it again"):
            use()
    assert not store.folder.exists()


@one_database
def test_cleaning_spares_a_model_that_a_queued_run_names(api, settings, database, complete):
    experiment, _ = complete(small())
    model_id = experiment["runs"][0]["model_id"]
    api.post("/experiments", json=small(seed=1, distances={"metrics": "fid", "features": model_id}))
    api.delete(f"/experiments/{experiment['id']}")
    Cleaner(database, Artifacts(settings.artifacts_url), NOW, unused_models=True).remove()
    assert api.get(f"/models/{model_id}").status_code == 200
