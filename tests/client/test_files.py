"""The client takes a path or an open file, and writes a path whole or not at all."""

import io
import logging
import os

import httpx
import pandas
import pytest

from shiftproof.cli.local.embedded import connect
from shiftproof.client import Client, ServiceError
from shiftproof.core import load_model
from support.needs import one_database
from support.own_data import tree, zipped
from support.recorded import record
from support.uploads import DESCRIBED, upload, weights


def answering(*pieces, status=200):
    def body():
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    return Client(transport=httpx.MockTransport(lambda _: httpx.Response(status, content=body())))


@one_database
def test_a_model_is_downloaded_to_a_name_a_path_or_a_file(
    api, settings, database, tmp_path, monkeypatch
):
    model_id = upload(api, settings, database)
    monkeypatch.chdir(tmp_path)
    with connect(settings) as client:
        client.download_model(model_id, "best.safetensors")
        client.download_model("net", tmp_path / "other.safetensors")
        client.download_model("net", opened := io.BytesIO())
    assert list(load_model("best.safetensors").classes) == list(DESCRIBED["classes"])
    assert {file.read_bytes() for file in tmp_path.glob("*.safetensors")} == {opened.getvalue()}


@one_database
def test_a_model_is_uploaded_from_a_name_a_path_or_a_file(settings, database, tmp_path):
    (path := tmp_path / "best.safetensors").write_bytes(weights())
    with connect(settings) as client, path.open("rb") as opened:
        added = [
            client.add_model(file, wait=False, **DESCRIBED) for file in (str(path), path, opened)
        ]
        nameless = client.add_model(io.BytesIO(weights()), wait=False, **DESCRIBED)
    assert {(each["id"], each["name"]) for each in added} == {(added[0]["id"], "best")}
    assert nameless["name"] == "small_cnn"


@one_database
def test_a_dataset_is_added_from_a_path_or_a_file(settings, database, tmp_path):
    (path := tmp_path / "scans.zip").write_bytes(zipped(tree()))
    with connect(settings) as client:
        from_path = client.add_dataset("scans", path)
        assert client.add_dataset("scans", io.BytesIO(path.read_bytes())) == from_path
    assert from_path["domains"] == {"clinic": 9, "field": 9, "studio": 9}


@one_database
def test_an_export_has_the_format_that_its_name_promises(settings, database, tmp_path):
    record(database, {"dataset": "colored_mnist"}, lambda *_: 0.25)
    with connect(settings) as client:
        client.export(str(tmp_path / "rows.csv"))
        client.export(tmp_path / "rows.parquet")
        client.export(opened := io.BytesIO())
        with pytest.raises(ValueError, match="call results"):
            client.export(tmp_path / "rows.json")
    assert (tmp_path / "rows.csv").read_bytes() == opened.getvalue()
    assert list(pandas.read_parquet(tmp_path / "rows.parquet")["value"]) == [0.25] * 9


@pytest.mark.parametrize(
    "write",
    [lambda client, to: client.download_model("a", to), Client.export],
    ids=["model", "rows"],
)
def test_a_download_that_fails_leaves_what_was_there(tmp_path, write):
    (kept := tmp_path / "kept").write_bytes(b"earlier")
    for target in (kept, tmp_path / "new"):
        with pytest.raises(ServiceError, match="broke off"):
            write(answering(b"half", httpx.ReadError("reset")), target)
        with pytest.raises(ServiceError, match="lost"):
            write(answering(b'{"detail": "lost"}', status=410), target)
    with pytest.raises(FileNotFoundError, match="nowhere/new"):
        write(answering(b"whole"), tmp_path / "nowhere/new")
    with pytest.raises(IsADirectoryError):
        write(answering(b"whole"), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept": b"earlier"}


def test_a_link_a_mode_and_a_pipe_stay_what_they_are(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    answering(b"whole").export(link)
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (b"whole", 0o600)

    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        answering(b"whole").export(pipe)
        assert reader.read() == b"whole"


def test_a_password_in_the_url_is_sent_and_not_logged(caplog):
    def echo(request):
        return httpx.Response(200, json={"sent": request.headers["Authorization"]})

    client = Client("http://ada:hunter%4022@localhost", transport=httpx.MockTransport(echo))
    with caplog.at_level(logging.INFO):
        assert client.model("a") == {"sent": "Basic YWRhOmh1bnRlckAyMg=="}
    assert "localhost/models/a" in caplog.text
    assert "hunter" not in caplog.text
