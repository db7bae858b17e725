"""The cache of decoded images never changes a pixel."""

import hashlib
import os

import numpy as np
import pytest
import torch
from PIL import Image

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.images import pixel_cache
from shiftproof.core.images.pixel_cache import Pixels

ALL = torch.tensor([2, 0, 1, 2])


class Files(list):
    fingerprint = "three"

    def __init__(self, folder):
        super().__init__(folder / f"{number}.png" for number in range(3))
        for number, path in enumerate(self):
            noise = np.random.default_rng(number).integers(256, size=(9, 13, 3), dtype=np.uint8)
            Image.fromarray(noise).save(path)
        self.hashes = [hashlib.sha256(path.read_bytes()).digest()[:16] for path in self]
        resized = [Image.open(self[at]).resize((6, 6), Image.Resampling.BILINEAR) for at in ALL]
        self.expected = torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)
        self.cache = folder / "cache"

    def path(self, at):
        return str(self[at])

    def content_hash(self, at):
        return self.hashes[at]

    def read_right(self):
        return torch.equal(Pixels(self, 6, self.cache).read(ALL), self.expected)

    def kept(self):
        return list(self.cache.iterdir())


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_another_reader_decodes_nothing(files):
    assert files.read_right()
    for path in files:
        path.unlink()
    assert files.read_right()


@pytest.mark.parametrize(
    "damage",
    [
        lambda kept: kept[:150],
        lambda kept: b"",
        lambda kept: bytes(50) + kept[50:],
        lambda kept: kept[112:] + kept[:112],
    ],
    ids=["cut", "empty", "half written", "out of order"],
)
def test_a_damaged_cache_is_not_believed(files, damage):
    reader = Pixels(files, 6, files.cache)
    reader.read(ALL)
    (kept,) = files.kept()
    kept.write_bytes(damage(kept.read_bytes()))
    assert torch.equal(reader.read(ALL), files.expected)


def test_without_room_it_reads_the_files(files, monkeypatch):
    monkeypatch.setattr(pixel_cache, "_SHARE_OF_DISK", 0)
    assert files.read_right()
    assert files.kept() == []


def test_without_a_folder_it_reads_the_files(files):
    files.cache.touch()
    assert files.read_right()


def test_a_cache_that_is_long_unused_goes(files):
    for size in (4, 5):
        Pixels(files, size, files.cache).read(ALL)
    stale, recent = files.kept()
    os.utime(stale, (0, 0))
    assert files.read_right()
    assert (stale.exists(), recent.exists()) == (False, True)


def test_a_file_that_changed_after_indexing_is_named(files):
    files[1].write_bytes(files[0].read_bytes())
    with pytest.raises(ShiftproofError, match=r"1\.png changed"):
        files.read_right()
