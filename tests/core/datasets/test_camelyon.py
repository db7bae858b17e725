import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.datasets.eval_splits import for_trained_model
from shiftproof.core.errors import InputError
from shiftproof.core.images import index
from support.layouts import camelyon_files, write_files

ENTRY = DATASETS["camelyon17"]


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "camelyon17_v1.0", camelyon_files())


def opened(folder):
    root = folder.parent
    return open_dataset(ENTRY.name, "hospital_2", root=root, cache=root, seed=0, image_size=16)


def patch(folder, row):
    (path,) = folder.glob(f"patches/*/*_x_{9000 - 32 * row}_y_640.png")
    return path


def enlarged(path):
    return Image.open(path).resize((16, 16), Image.Resampling.BILINEAR)


def edit(folder, old, new):
    text = (folder / "metadata.csv").read_text()
    assert old in text
    (folder / "metadata.csv").write_text(text.replace(old, new))


def test_a_hospital_is_its_rows_in_order(folder):
    domain, rows = opened(folder).domain("hospital_1"), range(1, 50, 5)
    assert domain.labels.tolist() == [row % 3 == 0 for row in rows]
    expected = np.stack([enlarged(patch(folder, row)) for row in rows]).astype(np.float32) / 255
    assert np.array_equal(domain.read(torch.arange(10)).permute(0, 2, 3, 1), expected)


def test_a_patients_patches_stay_on_one_side(folder):
    dataset = opened(folder)

    def patients(name, indices):
        return {dataset.domain(name).path_of(at).split("patient_")[1][:3] for at in indices}

    for name in dataset.sources:
        parts = dataset.partition(name, "separate")
        sides = [patients(name, each) for each in (parts.training, parts.validation, parts.test)]
        assert list(map(len, sides)) == [3, 1, 1]
        assert len(set.union(*sides)) == 5
    target, *_ = for_trained_model(dataset, "separate", lambda _: None).samples
    assert len(set(target.groups)) == len(patients("hospital_2", target.indices.tolist())) == 4


def test_a_patch_is_resized_before_it_is_cropped(folder):
    def augmented():
        domain = opened(folder).domain("hospital_0")
        return domain.augmented(domain.fetch(torch.tensor([0])), seed=1)

    before = augmented()
    enlarged(patch(folder, 0)).save(patch(folder, 0))
    assert torch.equal(augmented(), before)


def test_a_missing_patch_is_named_and_left_out(folder):
    (gone := patch(folder, 6)).unlink()
    domain = opened(folder).domain("hospital_1")
    (warning,) = domain.warnings
    assert len(domain.labels) == 9
    assert warning.startswith("unreadable_images: 1 in hospital_1")
    assert gone.name in warning


def test_each_hospital_keeps_its_own_index(folder, monkeypatch):
    opened(folder).fingerprint()
    decoded = []
    monkeypatch.setattr(index, "read_picture", lambda path, **_: decoded.append(path))
    opened(folder).fingerprint()
    assert decoded == []


def test_a_copy_without_patches_is_not_available(folder):
    scan(ENTRY, folder.parent)
    for path in folder.glob("patches/patient_03*/*"):
        path.unlink()
    with pytest.raises(InputError, match="no patches of hospital_3"):
        scan(ENTRY, folder.parent)
    shutil.rmtree(folder / "patches")
    with pytest.raises(InputError, match="no patches of hospital_0"):
        scan(ENTRY, folder.parent)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",tumor,", ",label,", "line 1: .* for tumor"),
        ("\n1,014,", "\n1,../../014,", r"line 3: patient is '\.\./\.\./014'"),
        ("8968,640,0,10,1,", "8968,640,2,10,5,", "line 3: tumor is '2'.*center is '5'"),
        ("7432,640,0,40,4,0\n", "74", "line 51: it has 4 values"),
        ("\n1,014,", '\n1,"014,', "line 3: it has 2 values"),
        (",00", ",", "patient_4_node_2.*leading zeros"),
    ],
)
def test_faulty_metadata_is_refused(folder, old, new, message):
    scan(ENTRY, folder.parent)
    edit(folder, old, new)
    with pytest.raises(InputError, match=message):
        scan(ENTRY, folder.parent)


def test_windows_line_ends_and_empty_rows_change_nothing(folder):
    before = opened(folder).fingerprint()
    edit(folder, "\n", "\r\n,,,,,,,,\r\n\r\n")
    assert opened(folder).fingerprint() == before


def test_sources_without_tumour_are_refused(folder):
    for center in (0, 1, 3, 4):
        edit(folder, f"640,1,{10 * center},", f"640,0,{10 * center},")
    with pytest.raises(InputError, match="only the class normal"):
        opened(folder)
