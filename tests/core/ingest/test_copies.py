"""Copies are found however they were resized and saved, and look-alikes are left alone."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from shiftproof.benchmarks.service import copies as benchmark
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.datasets.eval_splits import for_trained_model
from shiftproof.core.images.neighbours import likely_copies
from support.own_data import tree
from support.samples import write_folders
from support.simulated import encoded, noisy, texture


def jpeg(image, quality):
    return encoded(image, "JPEG", quality=quality)


COPYING = {
    "the same size, at quality 90": lambda image: jpeg(image, 90),
    "the same size, at quality 50": lambda image: jpeg(image, 50),
    "a third of the size": lambda image: jpeg(image.resize((76, 76), Image.BILINEAR), 60),
    "larger": lambda image: jpeg(image.resize((320, 320), Image.LANCZOS), 80),
    "stretched": lambda image: encoded(image.resize((200, 120))),
    "by OpenCV": lambda image: jpeg(cv2.resize(np.asarray(image), (128, 128)), 95),
    "shrunk and enlarged": lambda image: jpeg(image.resize((110, 110)).resize(image.size), 85),
    "WebP": lambda image: encoded(image, "WEBP"),
}


@pytest.mark.parametrize("way", COPYING)
def test_copies_of_real_pictures_are_named(real_data, inventory_of, way):
    files, pairs = tree(), set()
    for at, path in enumerate(sorted((real_data / "PACS").glob("*/*/*"))[::50]):
        image, names = (
            Image.open(path).convert("RGB"),
            (f"clinic/cat/r{at}.png", f"field/cat/r{at}.jpg"),
        )
        files |= dict(
            zip(names, (encoded(image, compress_level=1), COPYING[way](image)), strict=True)
        )
        pairs.add(names)
    found = inventory_of(files)
    assert set(map(tuple, found.copies)) == pairs
    assert found.shared == len(pairs) == 21


def test_two_resized_copies_of_an_absent_original_are_named(real_data, inventory_of):
    files = tree()
    for at, path in enumerate(sorted((real_data / "PACS").glob("*/*/*"))[::50]):
        image = Image.open(path).convert("RGB")
        files[f"clinic/cat/r{at}.png"] = encoded(image.resize((96, 96), Image.BILINEAR))
        files[f"field/cat/r{at}.jpg"] = jpeg(cv2.resize(np.asarray(image), (150, 150)), 90)
    assert inventory_of(files).shared == 21


def with_spot(generator, at):
    pixels = np.full((96, 96, 3), 200, np.uint8)
    pixels[8 + 2 * at :][:4, 40:44] = 120
    return jpeg(pixels, 85)


def with_spot_at_its_own_size(generator, at):
    return encoded(Image.open(BytesIO(with_spot(generator, at))).resize((80 + 5 * at,) * 2))


def tinted(generator, at):
    return encoded(texture(np.random.default_rng(0)) // 2 + np.uint8([12 * at, 0, 120 - 12 * at]))


def exposed_again(generator, at):
    return encoded(noisy(generator, texture(np.random.default_rng(0), 48), 6))


@pytest.mark.parametrize("make", [with_spot, with_spot_at_its_own_size, tinted, exposed_again])
def test_images_that_only_look_alike_stay(inventory_of, make):
    generator = np.random.default_rng(0)
    files = {f"field/dog/x{at}.png": make(generator, at) for at in range(10)}
    assert inventory_of(tree() | files).copies == []


def test_the_likest_digits_are_not_copies(real_data, tmp_path):
    digits = benchmark._mnist(real_data)
    thinnest = digits[digits.sum(axis=(1, 2)).argsort()[:2000]]
    pictures, _ = benchmark._searched(benchmark._saved(thinnest, tmp_path))
    assert len(set(pictures)) == 2000


def test_a_copy_is_paired_with_its_original_among_thousands_that_share_its_hash():
    generator = np.random.default_rng(0)
    thumbnails = generator.integers(100, 120, (3000, 64), np.uint8)
    near = thumbnails[:100] + (generator.random((100, 64)) < 0.3).astype(np.uint8)
    pairs = likely_copies(np.zeros(3100, np.uint64), np.concatenate([thumbnails, near]))
    assert {(at, 3000 + at) for at in range(100)} <= set(map(tuple, pairs.tolist()))
    assert len(pairs) <= 3 * 3100


def test_a_published_dataset_reports_its_copies_and_keeps_them(tmp_path):
    root = write_folders(tmp_path)
    for path in root.glob("LabelMe/*/*"):
        copy = root / "SUN09" / path.parent.name / path.name
        Image.open(path).resize((60, 60)).save(copy, quality=85)
    dataset = open_dataset("vlcs", "SUN09", root=tmp_path, cache=tmp_path, seed=0, image_size=8)
    scoring = for_trained_model(dataset, "separate", lambda _: None)
    assert scoring.samples[0].indices.tolist() == dataset.splits("SUN09")[0].indices.tolist()
    assert scoring.copies["SUN09"] == 16
    assert dataset.warnings()[0].startswith("shared_images: 20 in more than one domain, scored as")
