"""One file, from a host that misbehaves in each way in turn."""

import hashlib
import random
import shutil
from dataclasses import replace

import pytest
from rich.progress import Progress

from shiftproof.cli.fetch.download import download
from shiftproof.cli.fetch.responses import DownloadError
from support.hosts import hosting
from support.processes import free_port

FILE, OTHER = (b"PK" + random.Random(seed).randbytes(200_000) for seed in (0, 1))
CUT = 50_000


@pytest.fixture
def host():
    with hosting() as server:
        yield server


@pytest.fixture
def begun(host, tmp_path):
    """A download that has been cut off once."""

    def begin(**published):
        wanted, host.cut = host.offer("a.zip", FILE, **published), CUT
        with pytest.raises(DownloadError, match="cut off after 50,000 bytes"):
            download(wanted, tmp_path)
        host.cut, host.asked = None, []
        return wanted

    return begin


@pytest.mark.parametrize(
    ("offset", "asked"),
    [
        pytest.param(lambda asked: asked, [CUT], id="honoured"),
        pytest.param(lambda asked: None, [CUT], id="ignored"),
        pytest.param(lambda asked: asked - 999, [CUT], id="earlier"),
        pytest.param(lambda asked: asked + 999, [CUT, 0], id="later"),
    ],
)
def test_a_download_resumes_whatever_becomes_of_its_range(host, begun, tmp_path, offset, asked):
    wanted, host.offset = begun(), offset
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == asked


@pytest.mark.parametrize(
    ("tags", "content", "md5"),
    [
        pytest.param(True, OTHER, None, id="by its tag"),
        pytest.param(False, OTHER + b"more", None, id="by its size"),
        pytest.param(False, OTHER[:999], None, id="by a refused range"),
        pytest.param(False, OTHER[:CUT], None, id="by a size that equals the part's"),
        pytest.param(False, OTHER, hashlib.md5(OTHER).hexdigest(), id="by its checksum"),
    ],
)
def test_a_file_that_changed_is_noticed(host, begun, tmp_path, tags, content, md5):
    host.tags = tags
    wanted = begun(md5=md5)
    host.files["a.zip"] = content
    assert download(wanted, tmp_path).read_bytes() == content


def test_a_part_that_is_whole_is_not_fetched_again(host, begun, tmp_path):
    wanted = begun()
    (part,) = tmp_path.glob("*.part")
    part.write_bytes(FILE)
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == [len(FILE)]


def test_the_published_size_shows_a_cut_where_the_host_gives_none(host, begun, tmp_path):
    host.lengths = False
    assert download(begun(size=len(FILE)), tmp_path).read_bytes() == FILE


def test_another_size_than_the_published_one_is_pointed_out(host, tmp_path, capsys):
    download(host.offer("a.zip", FILE, size=300_000), tmp_path)
    assert "200,002 bytes, not the published 300,000" in capsys.readouterr().err


def test_a_file_too_large_for_the_disk_is_not_begun(host, tmp_path):
    host.lengths = False
    with pytest.raises(DownloadError, match="more than the disk has free"):
        download(host.offer("a.zip", FILE, size=2 * shutil.disk_usage(tmp_path).total), tmp_path)


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ((404, "text/html", b"<html>"), "link is dead"),
        ((200, "text/html", b"<html><title>Quota exceeded</title>"), "quota page"),
        ((200, "application/zip", b"\n<!DOCTYPE html>Too many users have"), "quota page"),
        ((206, "application/zip", b"<html>Quota exceeded"), "quota page"),
        ((403, "application/json", b'{"reason": "downloadQuotaExceeded"}'), "quota page"),
        ((429, "text/plain", b""), "quota page"),
        ((200, "application/zip", b"<html>Sign in"), "a web page came"),
        ((200, "application/zip", b"Gone fishing"), "no archive.*Gone fishing"),
        ((403, "text/plain", b""), "refuses"),
        ((503, "text/plain", b""), "failing"),
    ],
)
def test_what_comes_in_place_of_the_file_is_named_and_spoils_nothing(
    host, begun, tmp_path, page, message
):
    wanted, host.page = begun(), page
    with pytest.raises(DownloadError, match=message):
        download(wanted, tmp_path)
    host.page = None
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == [CUT, CUT]


def test_no_connection_is_not_called_a_dead_link(host, tmp_path):
    wanted = replace(host.offer("a.zip", FILE), urls=(f"http://127.0.0.1:{free_port()}/a.zip",))
    with pytest.raises(DownloadError, match="no connection"):
        download(wanted, tmp_path)


def test_one_mirrors_part_is_not_continued_from_another(host, begun, tmp_path):
    host.tags = False
    wanted = begun()
    del host.files["a.zip"]
    mirrored = replace(wanted, urls=wanted.urls + host.offer("b.zip", OTHER).urls)
    assert download(mirrored, tmp_path).read_bytes() == OTHER


def test_an_interrupted_download_resumes(host, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    wanted = host.offer("a.zip", FILE)
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            download(wanted, tmp_path)
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked[1] > 0
