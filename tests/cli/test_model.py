"""`shiftproof model`, and the worker's process that checks an upload."""

import json
import subprocess
import threading

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from shiftproof.cli.main import app
from shiftproof.core import load_model
from shiftproof.core.errors import InputError
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.worker.pipeline.upload_check import inspect
from shiftproof.worker.supervisor import upload_checker

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
DESCRIBED = ["--backbone", "small_cnn", "--image-size", "8", "--normalisation", "none"]


@pytest.fixture
def model(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("SHIFTPROOF_HOME", str(settings.home))
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, ["model", *words], catch_exceptions=False).stdout


@pytest.fixture
def theirs(tmp_path):
    network = nn.Sequential(*Classifier(Blueprint("small_cnn", 3, 8, 2)).children())
    torch.save(network.state_dict(), tmp_path / "best.pt")
    return network


def test_add_list_download_and_remove(model, theirs, tmp_path, monkeypatch):
    def in_this_process(settings, database, model_id, _):
        inspect(settings, database, Artifacts(settings.artifacts_url), model_id)

    monkeypatch.setattr(upload_checker, "check_in_subprocess", in_this_process)
    with pytest.raises(InputError, match=r"best\.pt: the tensor '2\.weight' has shape \(2, 256\)"):
        model("add", "best.pt", *DESCRIBED, "--classes", "a,b,c")
    (tmp_path / "page.pt").write_text("<html>")
    with pytest.raises(InputError, match=r"page\.pt: the file holds a web page"):
        model("add", "page.pt", *DESCRIBED, "--classes", "a,b")
    with pytest.raises(InputError, match="classes: their names do not fit"):
        model("add", "best.pt", *DESCRIBED, "--classes", ",".join(map(str, range(20_000))))
    assert json.loads(model("list", "--json")) == []

    (tmp_path / "names.txt").write_bytes("\ufeffZebra, plains\r\n\r\ncafé\r\n".encode())
    (tmp_path / "wide.txt").write_text("Zebra, plains\ncafé", "utf-16")
    for name in ("café", "Zebra, plains"):
        (tmp_path / "photos" / name).mkdir(parents=True)
    first, second, third = (
        model("add", "best.pt", *DESCRIBED, "--classes-from", source).strip()
        for source in ("names.txt", "wide.txt", "photos")
    )
    assert first == second == third
    assert first in model("list")

    downloaded = model("download", "best").strip()
    loaded, images = load_model(downloaded), torch.rand(2, 3, 8, 8)
    assert loaded.classes == ["Zebra, plains", "café"]
    torch.testing.assert_close(loaded(images), theirs(images))
    again = model("add", downloaded).strip()
    model("remove", "best")
    assert [each["id"] for each in json.loads(model("list", "--json"))] == [again]


def test_a_check_that_dies_refuses_the_file(model, theirs, settings, monkeypatch):
    def killed(*_, **__):
        return subprocess.Popen(["sh", "-c", "kill -9 $$"], start_new_session=True)

    monkeypatch.setattr(upload_checker, "spawn", killed)
    with pytest.raises(InputError, match="ended with status -9"):
        model("add", "best.pt", *DESCRIBED, "--classes", "a,b")
    assert not list(Artifacts(settings.artifacts_url).listed())


@pytest.mark.long
def test_a_workers_thread_checks_uploads_in_a_process(model, theirs, settings, database):
    from shiftproof.cli.local.embedded import connect

    stopping = threading.Event()
    thread = threading.Thread(
        target=upload_checker.check_uploads_forever, args=(settings, database, stopping)
    )
    described = {"backbone": "small_cnn", "image_size": 8, "normalisation": "none"}
    thread.start()
    try:
        with connect(settings) as client:
            added = client.add_model("best.pt", wait=False, classes=["a", "b"], **described)
            assert client.wait_for_model(added["id"], timeout=300)["status"] == "ready"
    finally:
        stopping.set()
        thread.join()
