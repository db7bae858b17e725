import gzip
import hashlib

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.datasets import load_digits

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.errors import InputError
from support.samples import mnist_files


def opened(name, root, seed=0):
    return open_dataset(name, "30", root=root, cache=root / "unused", seed=seed, image_size=28)


def everything(domain):
    return domain.read(torch.arange(len(domain.labels)))


def write_mnist(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def test_bundled_digits_are_each_dealt_once(tmp_path):
    dataset = opened("rotated_digits", tmp_path)
    domains = [dataset.domain(name) for name in dataset.entry.domains]
    assert {domain.name: len(domain.labels) for domain in domains} == dataset.entry.domains
    labels = torch.cat([domain.labels for domain in domains])
    assert labels.bincount().tolist() == np.bincount(load_digits().target).tolist()
    images = everything(domains[2])
    assert (images.shape[1:], images.min(), images.max()) == ((1, 28, 28), 0, 1)
    assert dataset.warnings() == []


def test_the_seed_fixes_the_deal_but_not_the_datasets_identity(tmp_path):
    first, again, other = (opened("rotated_digits", tmp_path, seed) for seed in (0, 0, 1))
    assert first.domain("0").fingerprint == again.domain("0").fingerprint
    assert first.domain("0").fingerprint != other.domain("0").fingerprint
    assert first.fingerprint() == other.fingerprint()


def test_splits_are_domainbeds(tmp_path):
    larger, smaller = opened("rotated_digits", tmp_path, seed=3).splits("30")
    keys = list(range(300))
    np.random.RandomState(int(hashlib.md5(b"(3, 2)").hexdigest(), 16) % 2**31).shuffle(keys)
    assert (smaller.indices.tolist(), larger.indices.tolist()) == (keys[:60], keys[60:])


def test_the_target_is_scored_on_its_larger_split_and_a_source_on_its_smaller(tmp_path):
    dataset = opened("rotated_digits", tmp_path)
    assert (len(dataset.scored("30")), len(dataset.scored("0"))) == (240, 60)
    assert not torch.isin(dataset.scored("0").indices, dataset.splits("0")[0].indices).any()


def test_digits_turn_counter_clockwise_as_scipy_turns_them(tmp_path):
    upright = np.zeros((28, 28), np.uint8)
    upright[6:14, 12:20] = 255
    files = mnist_files()
    for name in [name for name in files if "images" in name]:
        files[name] = gzip.compress(gzip.decompress(files[name])[:16] + upright.tobytes() * 30)
    write_mnist(tmp_path / "MNIST/raw", files)
    dataset = opened("rotated_mnist", tmp_path)
    for angle in dataset.entry.domains:
        expected = ndimage.rotate(upright / 255, int(angle), reshape=False, order=1)
        assert np.abs(everything(dataset.domain(angle))[0, 0].numpy() - expected).max() < 0.01


def test_real_mnist_has_the_published_sizes_and_checksums(real_data):
    dataset = opened("rotated_mnist", real_data)
    assert list(dataset.contents.domains.values()) == [11_667] * 4 + [11_666] * 2
    assert dataset.warnings() == []
    for wanted in DATASETS["rotated_mnist"].downloads:
        content = (real_data / "MNIST/raw" / wanted.filename).read_bytes()
        assert hashlib.md5(content).hexdigest() == wanted.md5


def test_unpacked_files_give_the_same_data(tmp_path):
    files = mnist_files()
    write_mnist(tmp_path / "a/MNIST/raw", files)
    write_mnist(tmp_path / "b/MNIST", {n[:-3]: gzip.decompress(c) for n, c in files.items()})
    packed, unpacked = (opened("rotated_mnist", tmp_path / root) for root in "ab")
    assert packed.fingerprint() == unpacked.fingerprint()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"<html>Quota exceeded</html>",
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: gzip.compress(gzip.decompress(content)[:-784]),
    ],
)
def test_a_damaged_file_is_named(tmp_path, spoil):
    files, name = mnist_files(), "t10k-images-idx3-ubyte.gz"
    write_mnist(tmp_path / "MNIST/raw", files | {name: spoil(files[name])})
    with pytest.raises(InputError, match=f"damaged.*{name}.*data fetch rotated_mnist"):
        opened("rotated_mnist", tmp_path).domain("0")
