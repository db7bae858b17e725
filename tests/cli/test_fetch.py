"""Fetching, from a server on loopback that stands in for the datasets' hosts."""

import hashlib
import io
import shutil
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from shiftproof.cli.install import install
from shiftproof.core.catalogue.datasets import DATASETS, Download
from shiftproof.core.catalogue.layout import survey
from shiftproof.core.errors import InputError, ShiftproofError
from support.samples import mnist_files, write_folders


class Host(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html" if content[:6] == b"<html>" else "a/b")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : self.server.cut])


@pytest.fixture
def host():
    with HTTPServer(("127.0.0.1", 0), Host) as server:
        server.files, server.starts, server.cut = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def archive(tmp_path):
    """PACS as it is published: a zip that unpacks to kfold/."""
    write_folders(tmp_path / "source", "pacs", classes=["dog", "house"]).rename(tmp_path / "kfold")
    return Path(shutil.make_archive(str(tmp_path / "PACS"), "zip", tmp_path, "kfold"))


def hosted_pacs(host, content):
    host.files["PACS.zip"] = content
    wanted = Download("PACS.zip", (f"{host.url}/PACS.zip",), archive=True)
    return replace(DATASETS["pacs"], downloads=(wanted,))


def test_mnist_comes_from_the_mirror_whose_checksum_is_right(host, tmp_path):
    files = mnist_files()
    host.files = files | {"wrong": b"something else"}
    downloads = tuple(
        Download(
            name,
            tuple(f"{host.url}/{path}" for path in ("dead", "wrong", name)),
            hashlib.md5(content).hexdigest(),
        )
        for name, content in files.items()
    )
    contents = install(replace(DATASETS["rotated_mnist"], downloads=downloads), tmp_path)
    assert contents.location == tmp_path / "MNIST/raw"
    assert {path.name: path.read_bytes() for path in contents.location.iterdir()} == files


def test_a_cut_off_download_leaves_no_dataset_and_resumes(host, archive, tmp_path):
    entry, root = hosted_pacs(host, archive.read_bytes()), tmp_path / "data"
    host.cut = 5000
    with pytest.raises(ShiftproofError, match="again to resume"):
        install(entry, root)
    with pytest.raises(InputError, match="not on disk"):
        survey(entry, root)
    host.cut = None
    assert install(entry, root).location == root / "PACS"
    install(entry, root)
    assert host.starts == [0, 5000]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<html>Quota", "web page.*--from ARCHIVE"), (None, "dead.*404"), (b"PK", "not a whole")],
)
def test_a_bad_download_is_named_and_not_kept(host, archive, tmp_path, content, message):
    with pytest.raises(ShiftproofError, match=message):
        install(hosted_pacs(host, content), tmp_path / "data")
    contents = install(hosted_pacs(host, archive.read_bytes()), tmp_path / "data")
    assert contents.classes == ("dog", "house")


def test_the_command_takes_an_archive_got_by_hand(commands, archive):
    assert "with 32 images" in commands.run("data", "fetch", "PACS", "--from", archive).stderr
    assert "pacs (available)" in commands.run("data", "list").stdout


def tar_of(*members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, kind in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            tar.addfile(member)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(tar_of(("../../escaped", tarfile.REGTYPE)), "outside", id="escape"),
        pytest.param(tar_of(("link", tarfile.SYMTYPE)), "a link", id="link"),
        pytest.param(tar_of(("a", tarfile.REGTYPE))[:512], "cut off", id="cut"),
        pytest.param(tar_of(("a", tarfile.REGTYPE)), "does not hold pacs", id="other"),
    ],
)
def test_a_bad_archive_installs_nothing(tmp_path, content, message):
    (tmp_path / "given").write_bytes(content)
    with pytest.raises(InputError, match=message):
        install(DATASETS["pacs"], tmp_path / "data", tmp_path / "given")
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]
    assert files == [tmp_path / "given"]


def test_a_users_partial_copy_is_not_replaced(archive, tmp_path):
    (tmp_path / "data/PACS/photo").mkdir(parents=True)
    with pytest.raises(InputError, match="Move it away"):
        install(DATASETS["pacs"], tmp_path / "data", archive)
