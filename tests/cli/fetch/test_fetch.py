"""Installing a dataset, from a server on loopback or from files that the user has."""

import gzip
import hashlib
import io
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from shiftproof.cli.fetch.install import install
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.downloads import Download
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.warning_codes import doubts
from support.layouts import (
    annotation_files,
    camelyon_files,
    camera_trap_files,
    packed,
    read_dataset,
    read_files,
    write_files,
)
from support.samples import mnist_files, write_folders


@pytest.fixture
def archive(tmp_path):
    """PACS as it is published: a zip that unpacks to kfold/."""
    write_folders(tmp_path / "source", "pacs", classes=["dog", "house"]).rename(tmp_path / "kfold")
    return Path(shutil.make_archive(str(tmp_path / "PACS"), "zip", tmp_path, "kfold"))


def given(tmp_path, files):
    return [write_files(tmp_path / "given", files) / name for name in files]


def left_in(root):
    return [name for name in read_files(root) if not name.endswith(".lock")]


def test_mnist_comes_from_the_host_whose_checksum_is_right(host, tmp_path):
    files = mnist_files()
    host.files = files | {"wrong": gzip.compress(b"something else")}
    downloads = tuple(
        Download(
            name,
            tuple(f"{host.url}/{path}" for path in ("dead", "wrong", name)),
            hashlib.md5(content).hexdigest(),
        )
        for name, content in files.items()
    )
    install(replace(DATASETS["rotated_mnist"], downloads=downloads), tmp_path)
    assert read_dataset(tmp_path / "MNIST/raw") == files


def test_mnist_is_taken_as_a_browser_saved_it(real_data, tmp_path, root):
    files = read_files(real_data / "MNIST/raw")
    saved = given(tmp_path, {name.replace(".gz", " (1).gz"): files[name] for name in files})
    with pytest.raises(InputError, match=r"also needs .*ubyte.gz"):
        install(DATASETS["colored_mnist"], root, saved[1:])
    install(DATASETS["colored_mnist"], root, saved)
    assert read_dataset(root / "MNIST/raw") == files


def test_mnist_files_that_are_wrong_or_cut_off_are_refused(tmp_path, root):
    with pytest.raises(InputError, match=r"MD5 of .* not the published"):
        install(DATASETS["rotated_mnist"], root, given(tmp_path, mnist_files()))
    cut = {name[:-3]: gzip.decompress(content)[:-1] for name, content in mnist_files().items()}
    with pytest.raises(InputError, match="cut off"):
        install(DATASETS["rotated_mnist"], root, [write_files(tmp_path / "cut", cut)])
    assert left_in(root) == []


def test_a_cut_off_download_leaves_no_dataset_and_resumes(host, archive, root):
    entry, host.cut = host.entry("pacs", {"PACS.zip": archive.read_bytes()}), 20_000
    with pytest.raises(ShiftproofError, match=r"(?s)cut off.*--from PACS.zip"):
        install(entry, root)
    with pytest.raises(InputError, match="not on disk"):
        scan(entry, root)
    host.cut = None
    assert install(entry, root).location == root / "PACS"
    install(entry, root)
    assert host.asked.count(0) == 1
    assert read_dataset(root / "PACS") == read_files(archive.with_name("kfold"))


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda content: content[:-8] + bytes(4) + content[-4:], id="crc"),
        pytest.param(lambda content: content[:-4], id="trailer"),
        pytest.param(lambda content: content[: len(content) // 2], id="half"),
    ],
)
def test_a_damaged_download_is_not_kept(host, root, spoil):
    files = camelyon_files()
    with pytest.raises(ShiftproofError, match="cut off or fails its checksum"):
        install(host.entry("camelyon17", {"c.tar.gz": spoil(packed(files))}), root)
    install(host.entry("camelyon17", {"c.tar.gz": packed(files)}), root)
    assert read_dataset(root / "camelyon17_v1.0") == files


def test_a_full_disk_does_not_cost_the_download(host, archive, root, monkeypatch):
    entry, usage = host.entry("pacs", {"PACS.zip": archive.read_bytes()}), shutil.disk_usage
    with monkeypatch.context() as patch:
        full = usage(archive)._replace(free=0)
        patch.setattr(shutil, "disk_usage", lambda at: full if "kfold" in at.parts else usage(at))
        with pytest.raises(ShiftproofError, match="Make room"):
            install(entry, root)
    install(entry, root)
    assert host.asked == [0]


def test_what_a_killed_command_unpacked_is_not_installed(archive, root):
    write_files(root / ".downloads/PACS/PACS", {"kfold/photo/dog/half.jpg": b""})
    assert install(DATASETS["pacs"], root, [archive]).domains["photo"] == 8


def test_the_command_takes_an_archive_got_by_hand(commands, archive):
    said = commands.run("data", "fetch", "PACS", "--from", archive).stderr
    assert "with 32 images.\nSource: PACS.zip, given with --from.\n" in said
    assert "pacs differs from the published dataset" in said
    assert "pacs (available)" in commands.run("data", "list").stdout


@pytest.mark.parametrize("folder", ["kfold", ".", "downloads"])
def test_a_folder_gives_its_dataset_and_nothing_else(archive, tmp_path, root, folder):
    files = read_files(tmp_path / "kfold")
    write_files(tmp_path / "downloads", {"PACS.zip": archive.read_bytes(), "other.zip": b""})
    (tmp_path / "kfold/photo/dog/circle").symlink_to("..")
    install(DATASETS["pacs"], root, [tmp_path / folder])
    assert read_dataset(root / "PACS") == files == read_files(tmp_path / "kfold")


def link_in_a_tar():
    content, member = io.BytesIO(), tarfile.TarInfo("link")
    member.type = tarfile.SYMTYPE
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.addfile(member)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(packed({"../../escaped": b""}), "outside", id="escape"),
        pytest.param(link_in_a_tar(), "a link", id="link"),
        pytest.param(packed({"a": b"", "a/b": b""}), "also a folder", id="clash"),
        pytest.param(packed({"a": b""}, "w")[:512], "cut off", id="cut"),
        pytest.param(b"", "cut off", id="empty"),
        pytest.param(b"<html>Quota exceeded", "web page", id="page"),
        pytest.param(packed({"a": b""}), "does not hold pacs", id="other"),
        pytest.param(packed({"kfold/photo/a": b""}), "kfold lacks .* sketch", id="partial"),
    ],
)
def test_a_bad_archive_installs_nothing(tmp_path, root, content, message):
    with pytest.raises(InputError, match=message):
        install(DATASETS["pacs"], root, given(tmp_path, {"file": content}))
    assert left_in(tmp_path) == ["given/file"]


def test_a_users_partial_copy_is_not_replaced(archive, root):
    (root / "PACS/photo").mkdir(parents=True)
    with pytest.raises(InputError, match="Move it away"):
        install(DATASETS["pacs"], root, [archive])


def terra_archives(images, documents):
    return {"images.tar.gz": packed(images), "notes.tar.gz": packed(annotation_files(documents))}


@pytest.mark.parametrize("way", ["download", "archives", "unpacked", "built"])
def test_terra_incognita_is_built_from_the_camera_traps(host, tmp_path, root, way):
    images, documents = camera_trap_files()
    expected = {
        f"location_{at}/{animal}/{at}-{frame}.jpg": images[
            f"eccv_18_all_images_sm/{at}-{frame}.jpg"
        ]
        for at in (100, 38, 43, 46)
        for animal, frames in (("cat", (0, 1, 2)), ("dog", (2, 3, 4)))
        for frame in frames
    }
    archives = terra_archives(images, documents)
    sources = {
        "download": [],
        "archives": given(tmp_path, archives),
        "unpacked": [write_files(tmp_path / "raw", images | annotation_files(documents))],
        "built": given(tmp_path, {"built.tar.gz": packed(expected)}),
    }
    install(host.entry("terra_incognita", archives), root, sources[way])
    found, entry = read_dataset(root / "terra_incognita"), DATASETS["terra_incognita"]
    assert len(left_in(root)) == len(found) + 1
    assert {name: each for name, each in found.items() if name != "bursts.json"} == expected

    dataset = open_dataset(
        entry.name, "location_38", root=root, cache=tmp_path, seed=0, image_size=8
    )
    unknown = [each for each in dataset.warnings() if each.startswith("unknown_groups")]
    assert len(doubts(unknown, "source", "clean")) == (way == "built")
    if way != "built":  # every third frame is of one burst
        parts, domain = dataset.partition("location_43", "separate"), dataset.domain("location_43")
        sides = (parts.training, parts.validation, parts.test)
        bursts = [{int(domain.path_of(at)[-5]) % 3 for at in side} for side in sides]
        assert sorted(map(list, bursts)) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": None}, "train_annotations.json has no list of images"),
        ({"images": [{"id": 1, "file_name": [], "location": 38}]}, r"file_name.* images\[0\]"),
        ({"annotations": [{"image_id": 1, "category_id": 5}]}, "unlisted category '5'"),
        ({"categories": [{"id": 16, "name": "bird"}]}, "category '16' a second name"),
    ],
)
def test_faulty_annotations_are_refused(tmp_path, root, change, message):
    images, documents = camera_trap_files()
    documents["train"] |= change
    sources = given(tmp_path, terra_archives(images, documents))
    with pytest.raises(InputError, match=message):
        install(DATASETS["terra_incognita"], root, sources)
    assert left_in(root) == []


def test_annotations_cannot_choose_where_a_file_goes(tmp_path, root, capsys):
    images, documents = camera_trap_files()
    documents["train"]["images"][0]["file_name"] = "../../../../../100-0.jpg"
    install(DATASETS["terra_incognita"], root, given(tmp_path, terra_archives(images, documents)))
    assert list(tmp_path.rglob("100-0.jpg")) == []
    assert "1 annotated images are missing" in capsys.readouterr().err


@pytest.mark.parametrize(("only", "lack"), [(0, "no train_annotations"), (1, "none of the")])
def test_one_of_the_two_archives_is_not_enough(tmp_path, root, only, lack):
    sources = given(tmp_path, terra_archives(*camera_trap_files()))
    with pytest.raises(InputError, match=f"{lack}.*two archives"):
        install(DATASETS["terra_incognita"], root, [sources[only]])
