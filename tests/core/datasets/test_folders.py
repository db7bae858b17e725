import errno
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest, digest_bytes
from shiftproof.core.images import index
from shiftproof.core.images.decoding import decode, read_picture
from support.samples import write_folders


@pytest.fixture
def vlcs(tmp_path):
    return write_folders(tmp_path / "data")


@pytest.fixture
def reopen(tmp_path):
    def opened(root=tmp_path / "data", name="vlcs", held_out="SUN09", size=16):
        return open_dataset(
            name, held_out, root=root, cache=tmp_path / "cache", seed=0, image_size=size
        )

    return opened


def warning(dataset, code):
    (found,) = [text for text in dataset.warnings() if text.startswith(code)]
    return found


def test_a_missing_class_shifts_no_label(vlcs, reopen):
    shutil.rmtree(vlcs / "LabelMe/car")
    dataset = reopen()
    assert dataset.domain("LabelMe").labels.unique().tolist() == [0, 2, 3, 4]
    assert "LabelMe has no images of car" in warning(dataset, "missing_class")


def test_sources_with_one_class_between_them_are_refused(tmp_path):
    vlcs = write_folders(tmp_path, classes=["dog"], per_class=5)
    shutil.copytree(vlcs / "SUN09/dog", vlcs / "SUN09/car")
    contents = scan(DATASETS["vlcs"], tmp_path)
    assert contents.holding_out("LabelMe").classes == ("car", "dog")
    with pytest.raises(InputError, match=r"SUN09 held out.*only the class dog.*Hold out another"):
        contents.holding_out("SUN09")


@pytest.mark.parametrize("spelling", ["Real World", "Real_World", "RealWorld"])
def test_office_home_is_read_as_its_copies_spell_it(tmp_path, reopen, spelling):
    home = write_folders(tmp_path / "data", "office_home", classes=["Table", "TV"])
    (home / "Real World").rename(home / spelling)
    for loose in ("ImageInfo.csv", "imagelist.txt", "Art/cover.jpg"):
        (home / loose).write_text("loose")
    contents = reopen(name="office_home", held_out="Art").contents
    assert list(contents.domains.items()) == [
        (name, 8) for name in ("Art", "Clipart", "Product", "Real World")
    ]
    assert contents.classes == ("TV", "Table")  # capitals first, as DomainBed numbers them


def test_clutter_and_letter_case_change_nothing(vlcs, reopen):
    before = reopen().fingerprint()
    for clutter in ("SUN09/.ipynb_checkpoints", "SUN09/__MACOSX", "splits/dog"):
        shutil.copytree(vlcs / "SUN09/dog", vlcs / clutter)
    (vlcs / "SUN09/empty").mkdir()
    for clutter in ("SUN09/dog/._0.jpg", "SUN09/dog/Thumbs.db", "README.txt"):
        (vlcs / clutter).write_text("clutter")
    (vlcs / "SUN09/dog/0.jpg").rename(vlcs / "SUN09/dog/0 é.JPG")
    (vlcs / "SUN09/dog").rename(vlcs / "SUN09/Dog")
    (vlcs / "LabelMe").rename(vlcs / "labelme")
    dataset = reopen()
    assert dataset.fingerprint() == before
    assert dataset.contents.classes == DATASETS["vlcs"].classes
    assert "splits" in warning(dataset, "stray_folder")


def test_a_cut_file_is_kept_and_an_empty_one_left_out(vlcs, reopen):
    cut = vlcs / "SUN09/car/1.jpg"
    Image.effect_noise((200, 200), 60).save(cut)
    cut.write_bytes(cut.read_bytes()[: int(cut.stat().st_size * 0.6)])
    (vlcs / "SUN09/dog/2.jpg").write_bytes(b"")
    (vlcs / "SUN09/dog/gone.jpg").symlink_to("nowhere")
    dataset = reopen()
    assert dataset.domain("SUN09").read(torch.arange(19)).shape == (19, 3, 16, 16)
    assert "kept: 'car/1.jpg'" in warning(dataset, "truncated_images")
    assert "left out: 'dog/2.jpg', 'dog/gone.jpg'" in warning(dataset, "unreadable_images")
    assert "SUN09 has 19 of 3,282" in warning(dataset, "other_counts")


@pytest.mark.parametrize("root", [".", "data/VLCS"])
def test_a_root_one_level_off_is_found(vlcs, tmp_path, root):
    assert scan(DATASETS["vlcs"], tmp_path / root).location == vlcs


def test_an_incomplete_dataset_is_explained(vlcs):
    shutil.copytree(vlcs, vlcs.parent / "old/VLCS")
    shutil.rmtree(vlcs / "SUN09")
    with pytest.raises(InputError, match="lacks the domain folders SUN09"):
        scan(DATASETS["vlcs"], vlcs.parent)
    (vlcs / "SUN09").mkdir()
    with pytest.raises(InputError, match="0 usable images in SUN09"):
        scan(DATASETS["vlcs"], vlcs.parent)


def test_names_that_are_not_utf8_can_be_stored(vlcs, reopen):
    name = os.fsdecode(b"caf\xe9")
    (vlcs / name).mkdir()
    shutil.copytree(vlcs / "LabelMe/dog", vlcs / "LabelMe" / name)
    dataset = reopen()
    assert b"caf" in " ".join([*dataset.warnings(), *dataset.contents.classes]).encode()


def test_a_failing_disk_does_not_drop_a_file(vlcs, reopen, monkeypatch):
    def fail(path, **_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(index, "read_picture", fail)
    with pytest.raises(OSError, match="Input/output"):
        reopen().domain("SUN09")


def test_only_changed_files_are_decoded_again(vlcs, reopen, monkeypatch):
    before = reopen().fingerprint()
    path = vlcs / "SUN09/dog/0.jpg"
    status, content = path.stat(), bytearray(path.read_bytes())
    content[-10] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    decoded = []
    monkeypatch.setattr(
        index, "read_picture", lambda path, **how: decoded.append(path) or read_picture(path, **how)
    )
    assert reopen().fingerprint() != before
    assert decoded == [path]


def test_identities_are_those_that_stored_models_were_given(vlcs, reopen):
    dataset, files = reopen(), sorted(vlcs.glob("SUN09/*/*"))
    classes = DATASETS["vlcs"].classes
    labelled = [
        (digest_bytes(path.read_bytes()), classes.index(path.parent.name)) for path in files
    ]
    assert dataset.domain("SUN09").fingerprint == digest(labelled)
    sized = [(path.parent.name, path.name, path.stat().st_size) for path in files]
    assert dataset.contents.outline("SUN09") == digest(sized)


def test_an_image_in_two_domains_is_warned_of(vlcs, reopen):
    shutil.copy(vlcs / "SUN09/dog/0.jpg", vlcs / "LabelMe/car/copy.jpg")
    assert "'car/copy.jpg' in LabelMe = 'dog/0.jpg' in SUN09" in warning(reopen(), "shared_images")


def test_a_sample_is_not_the_first_files(tmp_path, reopen):
    write_folders(tmp_path / "data", per_class=20)
    split = reopen().scored("SUN09")
    assert len(split.sample(20).labels.unique()) == 5
    assert torch.equal(split.sample(10).indices, split.sample(20).indices[:10])


def test_augmentation_depends_on_its_seed_alone(vlcs, reopen):
    domain, indices, state = reopen().domain("SUN09"), torch.arange(6), torch.get_rng_state()
    first, again, other = (domain.augmented(domain.fetch(indices), seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_real_images_are_scored_as_pillow_resizes_them(real_data, reopen):
    dataset = reopen(real_data, "pacs", "sketch", 224)
    path = min((real_data / "PACS/photo/dog").iterdir())
    expected = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    found = dataset.domain("photo").read(torch.tensor([0]))[0].permute(1, 2, 0)
    assert np.array_equal(found.numpy(), np.asarray(expected, np.float32) / 255)


GREY = np.repeat(np.arange(0, 240, 20, dtype=np.uint8), 4).reshape(6, 8)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("cmyk.tiff", Image.fromarray(GREY).convert("CMYK")),
    ],
)
def test_every_pixel_format_gives_the_same_picture(tmp_path, name, image):
    image.save(tmp_path / name)
    assert np.array_equal(decode(tmp_path / name), np.dstack([GREY] * 3))


def test_exif_rotation_is_applied_and_clear_pixels_are_white(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(np.asarray(decode(tmp_path / "turned.png"))[..., 0], GREY)
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert np.asarray(decode(tmp_path / "clear.png")).min() == 255
