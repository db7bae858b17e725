"""One file, from a host that misbehaves in each way in turn."""

import errno
import hashlib
import random
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import tqdm

from shiftproof.cli.fetch.download import DownloadError, download
from support.processes import free_port

FILE, OTHER = (b"PK" + random.Random(seed).randbytes(200_000) for seed in (0, 1))
CUT = 50_000


@pytest.fixture
def begun(host, tmp_path):
    """A download that has been cut off, and given up."""

    def begin(**published):
        wanted, host.cut = host.offer("a.zip", FILE, **published), CUT
        with pytest.raises(DownloadError, match="cut off after 50,000 bytes, which are kept"):
            download(wanted, tmp_path)
        host.cut, host.asked = None, []
        return wanted

    return begin


def test_a_host_that_hangs_up_is_asked_for_the_rest(host, tmp_path):
    host.cuts = [CUT, 3 * CUT]
    assert download(host.offer("a.zip", FILE), tmp_path).read_bytes() == FILE
    assert host.asked == [0, CUT, 3 * CUT]


@pytest.mark.parametrize(
    ("offset", "asked"),
    [
        pytest.param(lambda asked: asked, [CUT], id="honoured"),
        pytest.param(lambda asked: None, [CUT], id="ignored"),
        pytest.param(lambda asked: asked - 999, [CUT, 0], id="earlier"),
        pytest.param(lambda asked: asked + 999, [CUT, 0], id="later"),
    ],
)
def test_a_download_resumes_whatever_becomes_of_its_range(host, begun, tmp_path, offset, asked):
    wanted, host.offset = begun(), offset
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == asked


def test_a_host_that_always_hangs_up_and_cannot_resume_is_given_up(host, tmp_path):
    host.cut, host.offset = CUT, lambda asked: None
    with pytest.raises(DownloadError, match="cannot resume"):
        download(host.offer("a.zip", FILE), tmp_path)


@pytest.mark.parametrize("kind", ["md5", "sha256"])
def test_a_part_of_another_file_is_noticed_by_the_checksum(host, begun, tmp_path, kind):
    wanted = begun(**{kind: hashlib.new(kind, OTHER).hexdigest()})
    host.files["a.zip"] = OTHER
    assert download(wanted, tmp_path).read_bytes() == OTHER


def test_a_file_with_another_checksum_is_not_kept(host, tmp_path):
    wanted = host.offer("a.zip", FILE, sha256=hashlib.sha256(OTHER).hexdigest())
    with pytest.raises(DownloadError, match=f"SHA-256 is {hashlib.sha256(FILE).hexdigest()}"):
        download(wanted, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_part_that_is_whole_is_not_fetched_again(host, begun, tmp_path):
    wanted = begun()
    (part,) = tmp_path.glob("*.part")
    part.write_bytes(FILE)
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == [len(FILE)]


def test_another_size_than_the_published_one_is_pointed_out(host, tmp_path, capsys):
    download(host.offer("a.zip", FILE, size=300_000), tmp_path)
    assert "200,002 bytes, not the published 300,000" in capsys.readouterr().err


def test_a_file_too_large_for_the_disk_is_not_begun(host, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=len(FILE) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(OSError, match="200,002 more bytes") as raised:
        download(host.offer("a.zip", FILE), tmp_path)
    assert raised.value.errno == errno.ENOSPC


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
        pytest.param((200, "text/html", b"Sign in" * 9999), "a web page came", id="long"),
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


def test_a_page_with_no_length_and_the_wrong_type_is_named(host, tmp_path):
    host.page, host.lengths = (200, "application/zip", b"<html>Sign in"), False
    with pytest.raises(DownloadError, match="a web page came"):
        download(host.offer("a.zip", FILE), tmp_path)


def test_no_connection_is_not_called_a_dead_link(host, tmp_path):
    wanted = replace(host.offer("a.zip", FILE), urls=(f"http://127.0.0.1:{free_port()}/a.zip",))
    with pytest.raises(DownloadError, match="no connection"):
        download(wanted, tmp_path)


def test_one_hosts_part_is_not_continued_from_another(host, begun, tmp_path):
    wanted = begun()
    del host.files["a.zip"]
    both = replace(wanted, urls=wanted.urls + host.offer("b.zip", OTHER).urls)
    assert download(both, tmp_path).read_bytes() == OTHER


def test_the_hubs_token_and_offline_switch_do_not_reach_other_hosts(host, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download(host.offer("a.zip", FILE), tmp_path).read_bytes() == FILE
    assert host.tokens == {None}


def test_an_interrupted_download_resumes(host, tmp_path, monkeypatch):
    chunks = iter(range(7))

    def interrupt(*_):
        if next(chunks, None) is None:
            raise KeyboardInterrupt

    wanted = host.offer("a.zip", FILE)
    with monkeypatch.context() as patch:
        patch.setattr(tqdm, "update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            download(wanted, tmp_path)
    assert download(wanted, tmp_path).read_bytes() == FILE
    assert host.asked == [0, 7000]
