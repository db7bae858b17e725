"""Writing a mirror's Parquet files, got by hand, out in the official layouts."""

import pytest

from shiftproof.cli.fetch.install import install
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.errors import InputError
from support.layouts import camelyon_files, read_dataset, read_files, write_files
from support.mirrors import folder_rows, parquet, patch_rows, shards
from support.samples import write_folders

PACS, CAMELYON = DATASETS["pacs"], DATASETS["camelyon17"]
CLASSES = ["dog", "house"]


@pytest.fixture
def files(tmp_path):
    """PACS, in which each class of each domain has the same file names."""
    return read_dataset(write_folders(tmp_path / "source", "pacs", classes=CLASSES))


@pytest.fixture
def give(tmp_path, root):
    def install_shard(content, entry=PACS):
        return install(entry, root, [write_files(tmp_path, {"a.parquet": content}) / "a.parquet"])

    return install_shard


def fingerprint(root):
    cache = root.with_name("cache")
    return open_dataset("pacs", "photo", root=root, cache=cache, seed=0, image_size=8).fingerprint()


@pytest.mark.parametrize("form", ["files", "twice", "data", "repository"])
def test_shards_are_taken_one_by_one_or_as_a_folder(files, tmp_path, root, form):
    published = shards(folder_rows(files, CLASSES), 2, label=CLASSES)
    folder = write_files(tmp_path / "pacs-mirror", published | {"README.md": b""})
    each = [folder / name for name in published]
    given = {"files": each, "twice": each * 2, "data": [folder / "data"], "repository": [folder]}
    assert not any("renamed" in each for each in install(PACS, root, given[form]).warnings)
    assert read_dataset(root / "PACS") == files
    assert fingerprint(root) == fingerprint(tmp_path / "source")


def test_a_missing_shard_is_named(files, tmp_path, root):
    published = shards(folder_rows(files, CLASSES), 3, label=CLASSES)
    del published["data/train-00001-of-00003.parquet"]
    with pytest.raises(InputError, match=r"missing: train-00001-of-00003.parquet\. Give"):
        install(PACS, root, [write_files(tmp_path / "mirror", published)])


def test_labels_follow_the_files_own_names(files, give, root):
    give(parquet(folder_rows(files, CLASSES[::-1]), label=["House", "Dog"]))
    assert read_dataset(root / "PACS") == files


@pytest.mark.parametrize(
    "form", ["/tmp/{}", "../../../../{}", r"C:\images\{}", "zip://dog/{}::/data/PACS.zip"]
)
def test_a_path_gives_only_its_last_name(files, give, root, form):
    rows = folder_rows(files, CLASSES)
    for row in rows:
        row["image"]["path"] = form.format(row["image"]["path"])
    give(parquet(rows, label=CLASSES))
    assert read_dataset(root / "PACS") == files


@pytest.mark.parametrize(
    "path",
    [None, "", "..", ".a.jpg", "a.txt", "a\0.jpg", "é" * 200 + ".jpg", "unnamed_000000001.jpg"],
)
def test_images_without_usable_names_keep_their_order_and_say_so(files, give, root, tmp_path, path):
    rows = folder_rows(files, CLASSES)
    for row in rows:
        row["image"]["path"] = path
    assert give(parquet(rows, label=CLASSES)).warnings[-1].startswith("renamed_files: 32 images")
    assert fingerprint(root) == fingerprint(tmp_path / "source")


def test_a_name_that_repeats_in_one_class_loses_no_image(files, give, root):
    rows = folder_rows(files, CLASSES)
    rows[1]["image"]["path"] = rows[0]["image"]["path"]
    assert give(parquet(rows, label=CLASSES)).warnings[-1].startswith("renamed_files: 1 ")
    assert sorted(read_dataset(root / "PACS").values()) == sorted(files.values())


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        ({}, {}, "row 0: the file's metadata has no name for label 0"),
        ({"label": -1}, {"label": CLASSES}, "row 3: .* no name for label -1"),
        ({"label": None}, {"label": CLASSES}, "the label None is not"),
        ({}, {"label": ["../dog", "house"]}, "the label '../dog' is not"),
        ({"domain": "../.."}, {"label": CLASSES}, "row 3: the domain '../..' is not"),
        ({"image": {"bytes": None, "path": "/a.jpg"}}, {"label": CLASSES}, "holds no image"),
    ],
)
def test_a_faulty_row_is_named_and_installs_nothing(files, give, root, change, names, message):
    rows = folder_rows(files, CLASSES)
    rows[3] |= change
    with pytest.raises(InputError, match=message):
        give(parquet(rows, **names))
    assert list(read_files(root)) == [".downloads/PACS.lock"]


def test_a_file_that_is_cut_off_or_of_another_dataset_is_refused(files, give):
    content = parquet(folder_rows(files, CLASSES), label=CLASSES)
    for bad in (content[:-99], b"<html>Sign in", content[:4] + bytes(999) + content[1003:]):
        with pytest.raises(InputError, match=r"a\.parquet is not a whole Parquet file"):
            give(bad)
    with pytest.raises(InputError, match="lacks the columns image_id, patient"):
        give(content, CAMELYON)


def test_camelyons_labels_follow_the_files_own_names(give):
    rows = [row | {"label": 1 - row["label"]} for row in patch_rows(camelyon_files())]
    contents = give(parquet(rows, label=["tumor", "normal"]), CAMELYON)
    assert contents.class_counts["hospital_0"] == {"normal": 6, "tumor": 4}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patient": -4}, "row 5: patient is '-4'"),
        ({"center": 5}, "center is '5', not a number from 0 to 4"),
        ({"label": None}, "label is 'None'"),
        ({"image_id": 0}, "the same image_id"),
        ({"x_coord": 9000}, "an earlier row has another image"),
    ],
)
def test_a_faulty_patch_is_refused(give, change, message):
    rows = patch_rows(camelyon_files())
    rows[5] |= change
    with pytest.raises(InputError, match=message):
        give(parquet(rows), CAMELYON)
