import gzip
from collections import Counter

import numpy as np
import pytest
import torch

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.datasets.base import open_dataset
from support.samples import mnist_files


def opened(root, seed=0, size=28):
    return open_dataset("colored_mnist", "-90%", root=root, cache=root, seed=seed, image_size=size)


def real_digits(root):
    """Each MNIST image's bytes, and its digit."""

    def read(name, header):
        paths = (root / f"MNIST/raw/{part}-{name}-ubyte.gz" for part in ("train", "t10k"))
        return b"".join(gzip.decompress(path.read_bytes())[header:] for path in paths)

    pixels, digits = read("images-idx3", 16), read("labels-idx1", 8)
    return [(pixels[784 * at : 784 * (at + 1)], digit) for at, digit in enumerate(digits)]


def test_real_mnist_meets_the_closed_forms(real_data):
    dataset, digits, seen = opened(real_data), real_digits(real_data), Counter()
    digit_of = dict(digits)
    for name, size, agreement in (
        ("+90%", 23_334, 0.9),
        ("+80%", 23_333, 0.8),
        ("-90%", 23_333, 0.1),
    ):
        domain = dataset.domain(name)
        labels = domain.labels.numpy()
        images = (domain.read(torch.arange(len(labels))) * 255).round().byte().numpy()
        assert images.shape == (size, 2, 28, 28)
        lit = images.any(axis=(2, 3))
        assert (lit.sum(axis=1) == 1).all()
        shapes = [image.tobytes() for image in images.max(axis=1)]
        seen.update(shapes)
        low = np.array([digit_of[shape] < 5 for shape in shapes])
        # 0.01 is over 3.5 standard errors.
        assert (low != labels).mean() == pytest.approx(0.25, abs=0.01)
        assert (lit[:, 1] == labels).mean() == pytest.approx(agreement, abs=0.01)
    assert seen == Counter(shape for shape, _ in digits)
    assert dataset.warnings() == []


def test_the_seed_alone_fixes_a_domain_at_any_size(tmp_path):
    for name, content in mnist_files().items():
        (tmp_path / name).write_bytes(content)
    first, again, other = (opened(tmp_path, seed) for seed in (0, 0, 1))
    again.domain("+90%")
    assert first.domain("+80%").fingerprint == again.domain("+80%").fingerprint
    assert first.domain("+80%").fingerprint != other.domain("+80%").fingerprint
    small = opened(tmp_path, size=14).domain("+80%")
    assert small.read(torch.arange(3)).shape == (3, 2, 14, 14)
    assert torch.equal(small.labels, first.domain("+80%").labels)


def test_a_domain_is_named_by_its_number_and_sign():
    named = [DATASETS["ColoredMNIST"].domain(typed) for typed in ("90", "+90", "-90", " 80%")]
    assert named == ["+90%", "+90%", "-90%", "+80%"]
