import gzip
import io
import stat
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftproof.core.errors import InputError
from shiftproof.core.ingest.archives import (
    Limits,
    TooLargeError,
    is_archive,
    unpack,
)
from shiftproof.core.ingest.inventory import take_inventory
from support.layouts import packed, read_files
from support.own_data import rows, table, tree, zipped

FILES = tree()
PACKED = {
    "zip": zipped(FILES),
    "zip from Windows": zipped({name.replace("/", "\\"): each for name, each in FILES.items()}),
    "zip with a manifest": zipped(FILES | {"list.csv": table(rows())}),
    "tar": packed({f"./{name}": each for name, each in reversed(FILES.items())}, "w"),
    **{f"tar.{kind}": packed(FILES, f"w:{kind}") for kind in ("gz", "bz2", "xz")},
}


@pytest.fixture
def unpacked(tmp_path):
    def folder_of(content, **limits):
        (tmp_path / "upload").write_bytes(content)
        unpack(tmp_path / "upload", tmp_path / "inner/out", Limits(**limits), "mine.zip")
        return tmp_path / "inner/out"

    return folder_of


def tar_of(name, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf() + bytes(1024)


@pytest.mark.parametrize("form", PACKED)
def test_every_archive_gives_what_the_tree_gives(plain, unpacked, tmp_path, form):
    found = take_inventory(unpacked(PACKED[form]), confined=True)
    assert (found.fingerprint, found.outlines) == (plain.fingerprint, plain.outlines)
    assert is_archive(tmp_path / "upload")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_without_the_utf8_flag(unpacked, encoding):
    name = "forêt/é.png".encode(encoding)
    content = zipped({"x" * len(name): b"1"}).replace(b"x" * len(name), name)
    assert read_files(unpacked(content)) == {"forêt/é.png": b"1"}


def zipped_link():
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    return zipped({link: ".."})


@pytest.mark.parametrize(
    "content",
    [
        *(pack({name: b"1"}) for pack in (zipped, packed) for name in ("../x", "a/../../x")),
        zipped({"..\\x": b"1"}),
        zipped({"C:\\x": b"1"}),
        zipped_link(),
        tar_of("link", type=tarfile.SYMTYPE, linkname=".."),
        tar_of("link", type=tarfile.LNKTYPE, linkname="../../upload"),
        tar_of("pipe", type=tarfile.FIFOTYPE),
    ],
    ids=range(10),
)
def test_links_and_ways_out_are_refused(unpacked, tmp_path, content):
    with pytest.raises(InputError, match=r"mine\.zip holds .* a link or leads outside"):
        unpacked(content)
    assert list(read_files(tmp_path)) == ["upload"]


@pytest.mark.parametrize("pack", [zipped, packed])
def test_an_absolute_name_is_refused(unpacked, tmp_path, pack):
    with pytest.raises(InputError, match="leads outside"):
        unpacked(pack({str(tmp_path / "x"): b"1"}))
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("form", ["zip", "tar.gz"])
@pytest.mark.parametrize(
    ("limit", "just", "message"),
    [("members", 27, "over 26 files"), ("size", sum(map(len, FILES.values())), "MB, the limit")],
)
def test_limits_hold_exactly(unpacked, tmp_path, form, limit, just, message):
    folder = unpacked(PACKED[form], **{limit: just})
    assert read_files(folder.rename(tmp_path / "first")) == FILES
    with pytest.raises(TooLargeError, match=message):
        unpacked(PACKED[form], **{limit: just - 1})


@pytest.mark.parametrize("pack", [zipped, packed])
def test_folders_that_are_only_implied_count_too(unpacked, tmp_path, pack):
    content = pack({"a/b/c/1": b"", "a/b/d/2": b"", "e/3": b""})
    unpacked(content, members=5).rename(tmp_path / "first")
    with pytest.raises(TooLargeError, match="over 4 files and folders"):
        unpacked(content, members=4)


def test_members_that_share_their_bytes_are_refused(unpacked):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a", bytes(1000))
        archive.filelist *= 2
    with pytest.raises(InputError, match="not a whole zip"):
        unpacked(content.getvalue())


def test_a_zip_with_too_many_members_is_refused_before_they_are_parsed(unpacked, monkeypatch):
    content = zipped({f"{n}": b"" for n in range(2000)}, 0)
    monkeypatch.delattr(zipfile, "ZipInfo")
    with pytest.raises(TooLargeError, match="over 1,999 files"):
        unpacked(content, members=1999)


def declaring(size):
    """A zip of 100,000 zeros that gives another size for them."""
    return zipped({"a": bytes(100_000)}).replace(
        *(n.to_bytes(4, "little") for n in (100_000, size))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (declaring(2**31), "over 100 MB, the limit for its size, at 100 to 1"),
        (gzip.compress(tar_of("a", size=2**32)), "over 100 MB"),
        (gzip.compress(tar_of("a", size=2**32, type=tarfile.XHDTYPE)), "in no file"),
        (gzip.compress(tar_of("a", type=tarfile.DIRTYPE) + bytes(2**21)), "in no file"),
        (zipped({f"{n}{'x' * 60_000}": b"" for n in range(20)}), "over 50 files"),
        (zipped({"a": bytes(1000)}, zipfile.ZIP_BZIP2), "other than Deflate"),
        (zipped({"a/" * 40 + "b": b""}), "over 32 deep"),
    ],
    ids=range(7),
)
def test_bombs_are_refused_before_anything_is_written(unpacked, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        unpacked(content, members=50)
    assert list(read_files(tmp_path)) == ["upload"]


def test_a_zip_that_understates_its_size_writes_no_more(unpacked, tmp_path):
    with pytest.raises(InputError, match="fails its checksum"):
        unpacked(declaring(10))
    assert (tmp_path / "inner/out/a").stat().st_size <= 10


@pytest.mark.parametrize(
    "content",
    [
        *(each[: len(each) // 2] for each in PACKED.values()),
        PACKED["tar"][:3072],
        PACKED["tar"] + PACKED["tar"],
        b"<html>Sign in</html>",
        b"",
    ],
    ids=range(11),
)
def test_half_an_archive_or_a_web_page_is_named(unpacked, content):
    with pytest.raises(InputError, match=r"mine\.zip is not a whole zip or tar"):
        unpacked(content)


def test_two_files_of_one_name_are_refused(unpacked):
    with pytest.raises(InputError, match=r"'a/b'.*another file's"):
        unpacked(packed({"a/b": b"1", "./a/b": b"2"}))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["w", "w:gz", "w:bz2", "w:xz", "zip"]), st.integers(0), st.integers(1, 255))
def test_any_damage_is_an_input_error(tmp_path_factory, mode, place, change):
    files = {"a/b.png": b"12345"}
    content = bytearray(zipped(files) if mode == "zip" else packed(files, mode))
    content[place % min(len(content), 512)] ^= change
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "upload").write_bytes(content)
    with suppress(InputError):
        unpack(folder / "upload", folder / "out")
        assert read_files(folder / "out") == files


def test_real_images(real_data, unpacked):
    content = (real_data / "office-caltech-sample.zip").read_bytes()
    found = take_inventory(unpacked(content), confined=True)
    expected = {}
    for name in zipfile.ZipFile(io.BytesIO(content)).namelist():
        _, domain, label, _ = name.split("/")
        counts = expected.setdefault(domain, {})
        counts[label] = counts.get(label, 0) + 1
    assert found.class_counts == expected
