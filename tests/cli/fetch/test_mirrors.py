"""Fetching from the model hub's mirrors, through the hub's own client and a server on loopback."""

import hashlib
import shlex
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import pytest
from huggingface_hub import constants

from shiftproof.cli.fetch.install import install
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.scanners.provenance import Provenance, read_provenance
from shiftproof.core.errors import ShiftproofError
from support.hosts import COMMIT, hosting
from support.layouts import camelyon_files, packed, read_dataset, write_files
from support.mirrors import folder_rows, patch_rows, shards

CLASSES = {"pacs": ("dog", "house"), "office_home": ("Bed", "TV"), "vlcs": ("bird", "car")}


@pytest.fixture
def small(host):
    """A dataset's entry and files, as if it were published with 8 images a domain.

    It keeps its mirrors, without their checksums. Its original host is the server, and empty.
    """

    def make(name):
        entry, classes = DATASETS[name], CLASSES[name]
        places = product(entry.domains, classes, range(4))
        files = {"{}/{}/{}.jpg".format(*at): Random(str(at)).randbytes(3000) for at in places}
        mirrors = tuple(replace(mirror, sha256=None) for mirror in entry.mirrors)
        entry = replace(host.entry(name, {"original.tar.gz": b""}), mirrors=mirrors)
        host.files.clear()
        domains = dict.fromkeys(entry.domains, 8)
        return replace(entry, domains=domains, classes=classes, class_counts={}), files

    return make


def in_parquet(entry, files, count=1):
    return shards(folder_rows(files, entry.classes), count, label=entry.classes)


def test_a_pinned_mirror_comes_first_and_resumes_in_the_next_command(host, small, root):
    entry, files = small("pacs")
    (content,) = (published := in_parquet(entry, files)).values()
    pinned = replace(entry.mirrors[0], sha256=hashlib.sha256(content).hexdigest())
    entry = replace(entry, mirrors=(pinned,), downloads=())
    host.publish(pinned, published)
    for host.cut in (5_000, 12_000):
        with pytest.raises(ShiftproofError, match=f"cut off after {host.cut:,} bytes"):
            install(entry, root)
        assert not (root / "PACS").exists()
    host.cut, host.asked = None, []
    install(entry, root)
    assert host.asked == [12_000]
    assert read_dataset(root / "PACS") == files
    assert read_provenance(root / "PACS") == Provenance("mirror", "flwrlabs/pacs", pinned.revision)
    assert not (root / ".downloads/PACS").exists()


def test_a_file_that_is_not_the_pinned_one_gives_way_to_the_next_mirror(host, small, root, capsys):
    entry, files = small("pacs")
    pinned, second = mirrors = DATASETS["pacs"].mirrors
    host.publish(pinned, in_parquet(entry, files))
    host.publish(second, {"all/PACS.tar.gz": packed({f"PACS/{at}": files[at] for at in files})})
    install(replace(entry, mirrors=mirrors), root)
    assert f"not the pinned {pinned.sha256}" in capsys.readouterr().err
    assert host.asked == [0]
    assert read_provenance(root / "PACS") == Provenance("mirror", second.repository, COMMIT)


def test_bytes_that_are_not_those_the_hub_lists_are_refused(host, small, root):
    entry, files = small("office_home")
    host.publish(entry.mirrors[0], in_parquet(entry, files))
    host.files = {name: content + b"!" for name, content in host.files.items()}
    with pytest.raises(ShiftproofError, match=r"its SHA-256 is \w+, not the published"):
        install(entry, root)


def test_shards_are_listed_and_only_the_unfinished_one_is_fetched_again(host, small, root):
    entry, files = small("office_home")
    host.publish(entry.mirrors[0], in_parquet(entry, files, count=3))
    host.cuts, host.cut = [None, None], 2_000
    with pytest.raises(ShiftproofError, match=r"train-00002-of-00003.parquet could not be"):
        install(entry, root)
    host.cut, host.asked = None, []
    install(entry, root)
    assert host.asked == [2_000]
    assert read_dataset(root / "office_home") == files


def test_a_listed_name_cannot_choose_where_a_shard_goes(host, small, root, tmp_path):
    entry, files = small("office_home")
    (content,) = in_parquet(entry, files).values()
    host.publish(entry.mirrors[0], {r"..\..\..\odd/name.parquet": content})
    install(entry, root)
    assert read_dataset(root / "office_home") == files
    assert list(tmp_path.rglob("*.parquet")) == []


def test_a_part_is_not_continued_once_the_mirror_has_changed(host, small, root):
    entry, files = small("vlcs")
    host.publish(entry.mirrors[0], {"all/VLCS.tar.gz": packed(files | {"notes.txt": b"old"})})
    host.cut = 5_000
    with pytest.raises(ShiftproofError, match="cut off"):
        install(entry, root)
    host.publish(entry.mirrors[0], {"all/VLCS.tar.gz": packed(files)}, commit="d" * 40)
    host.cut, host.asked = None, []
    install(entry, root)
    assert host.asked == [0]
    assert read_provenance(root / "VLCS").revision == "d" * 40


def test_the_token_goes_to_the_hub_and_not_to_its_storage(host, small, root):
    entry, files = small("office_home")
    with hosting() as host.storage:
        host.publish(entry.mirrors[0], in_parquet(entry, files))
        install(entry, root)
    assert (host.tokens, host.storage.tokens) == ({"Bearer hf_for_tests"}, {None})


@pytest.mark.parametrize("name", ["vlcs", "office_home"])
def test_a_mirror_with_other_counts_is_installed_only_when_asked_for(host, small, root, name):
    entry, files = small(name)
    del files[min(files)]
    archive = {"all/VLCS.tar.gz": packed(files)}
    host.publish(entry.mirrors[0], archive if name == "vlcs" else in_parquet(entry, files))
    with pytest.raises(ShiftproofError, match=r"not installed \(images: 31, not 32") as raised:
        install(entry, root)
    assert not (root / entry.folder).exists()
    kept = shlex.split(str(raised.value).split("`")[1])[-1]
    assert install(entry, root, [Path(kept)]).size == 31


def test_a_mirror_with_an_image_in_another_class_is_refused(host, small, root):
    entry, files = small("vlcs")
    files["SUN09/bird/9.jpg"] = files.pop("SUN09/car/0.jpg")
    host.publish(entry.mirrors[0], {"all/VLCS.tar.gz": packed(files)})
    with pytest.raises(ShiftproofError, match="SUN09/bird: 5, not 4"):
        install(replace(entry, class_counts=dict.fromkeys(entry.domains, (4, 4))), root)


@pytest.mark.parametrize("name", ["vlcs", "office_home"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("gone", "private or gone"),
        ("emptied", "does not have it|holds no files"),
        ("offline", "HF_HUB_OFFLINE is set"),
        ((503, "text/html", b""), "hub is failing"),
        ((200, "text/html", b"<html>Sign in"), "not the model hub"),
    ],
)
def test_the_original_host_follows_a_hub_that_fails(
    host, small, root, monkeypatch, name, fault, message
):
    entry, files = small(name)
    if fault == "emptied":
        host.publish(entry.mirrors[0], {})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")
    host.page = fault if isinstance(fault, tuple) else None
    with hosting() as original:
        entry = replace(entry, downloads=(original.offer("a.tar.gz", b"<html>Quota exceeded"),))
        with pytest.raises(ShiftproofError, match=f"(?s)({message}).*quota page.*--from a.tar"):
            install(entry, root)
        original.offer("a.tar.gz", packed(files))
        assert read_provenance(install(entry, root).location) == Provenance("original", "a.tar.gz")


def test_a_full_disk_ends_the_fetch_and_costs_no_download(host, small, root, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    entry, files = small("office_home")
    host.publish(entry.mirrors[0], in_parquet(entry, files))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        with pytest.raises(ShiftproofError, match=r"too little room.*Make room"):
            install(entry, root)
    install(entry, root)
    assert host.asked == [0]


def test_camelyons_splits_are_pooled_into_wilds_layout(host, root):
    files, entry = camelyon_files(), DATASETS["camelyon17"]
    entry = replace(entry, domains=dict.fromkeys(entry.domains, 10), downloads=())
    rows, published = patch_rows(files)[::-1], {}
    for split, centres, count in (
        ("train", (0, 3, 4), 3),
        ("validation", [1], 2),
        ("test", [2], 1),
    ):
        held = [row for row in rows if row["center"] in centres]
        published |= shards(held, count, split, label=["non-tumor", "tumor"])
    host.publish(entry.mirrors[0], published)
    contents = install(entry, root)
    found = read_dataset(root / "camelyon17_v1.0")
    without_split = [line.rpartition(b",")[0] for line in files.pop("metadata.csv").splitlines()]
    assert found.pop("metadata.csv").splitlines() == without_split
    assert found | {"RELEASE_v1.0.txt": b"1.0"} == files
    assert contents.class_counts["hospital_0"] == Counter(normal=6, tumor=4)


def test_the_command_fetches_vlcs_and_both_commands_name_the_source(host, commands):
    entry = DATASETS["vlcs"]
    files = {
        f"VLCS/{domain}/{name}/{number}.jpg": b""
        for domain, counts in entry.class_counts.items()
        for name, count in zip(entry.classes, counts, strict=True)
        for number in range(count)
    }
    host.publish(entry.mirrors[0], {"all/VLCS.tar.gz": packed(files)})
    # Should the mirror fail, the original host is asked for through the server, which refuses.
    fetched = commands.run("data", "fetch", "vlcs", https_proxy=host.url)
    verified = commands.run("data", "verify", "vlcs")
    assert (fetched.returncode, verified.returncode) == (0, 0), fetched.stderr
    for said in (fetched.stderr, verified.stdout):
        assert f"Source: the model hub's PTeterwak/DomainBed_OOP, revision {COMMIT}." in said
        assert "vlcs is as published" in said


def test_a_copy_of_a_fetched_folder_keeps_its_source(host, small, root, tmp_path):
    entry, files = small("office_home")
    host.publish(entry.mirrors[0], in_parquet(entry, files))
    copy = install(entry, tmp_path / "other", [install(entry, root).location]).location
    assert read_provenance(copy) == Provenance("mirror", "flwrlabs/office-home", COMMIT)


@pytest.mark.parametrize("record", [b"{", b"[]", b'{"kind": "x", "name": ""}', b"\xff"])
def test_a_damaged_record_is_no_record(tmp_path, record):
    assert read_provenance(write_files(tmp_path, {".source.json": record})) is None
