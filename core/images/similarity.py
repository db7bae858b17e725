"""Tell a resized or re-encoded copy of an image from an image that only looks like it."""

from collections.abc import Iterator
from math import ceil
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shiftproof.core.images.decoding import COARSE_QUANTISATION

THUMBNAIL_VALUES = 64
_HASHED_SIDE, _MAX_SIDE = 32, 1024
_FILTERS = ("BICUBIC", "BILINEAR", "LANCZOS", "NEAREST", "BOX")
# Shrinking an image and enlarging it again blurs it by about so many pixels. In a tiny image such
# a blur is all that tells a thin stroke from a bold one.
_BLURS, _MIN_BLURRED_SIDE = (0.6, 0.9, 1.3, 1.9), 48
# Such a copy keeps less than this share of the fine detail.
_SOFTER = 0.85
_BLOCK = 8
# Of brightness and of colour: a blur's σ in pixels, and how many levels a copy may be off after it,
# anywhere. That is the first number, and the second for each unit of JPEG's quantisation step.
_BRIGHTNESS_LIMITS = ((1, 13, 0.12), (4, 5, 0.05))
_COLOUR_LIMIT = (4, 5, 0.05)
# Likewise, for the fine detail that each of two images has and the other lacks.
_DETAIL_LIMIT = (1.5, 2, 0.12)
# Likewise, between two resized copies of one image. They may also be off by a share of the contrast
# around each pixel.
_RESIZING_LIMIT, _CONTRAST_SHARE = (2, 3, 0.05), 0.5

Planes = NDArray[np.float32]


def signature(image: Image.Image) -> tuple[int, bytes]:
    """Return an image's 64-bit perceptual hash, and its brightness at 8×8."""
    import imagehash  # slow to import, and digits need none of it

    grey = image.convert("L").resize((_HASHED_SIDE,) * 2, Image.Resampling.LANCZOS)
    bits = np.packbits(imagehash.phash(grey).hash)
    return int.from_bytes(bits.tobytes()), grey.reduce(4).tobytes()


def are_copies(first: Image.Image, second: Image.Image, quantisation: float) -> bool:
    """Return whether resizing and compression explain all that differs between two RGB images.

    `quantisation` is that of the more compressed file. The largest local difference is judged, and
    not the mean, so that a small object on a plain background tells two images apart.
    """
    if first.size == second.size:
        return _are_copies_at_one_size(_planes(first), _planes(second), quantisation)
    smaller, larger = sorted(
        (first, second), key=lambda each: (each.width * each.height, each.size)
    )
    for original, copy in ((larger, smaller), (smaller, larger)):
        planes = _planes(copy)
        if any(_agree(_planes(each), planes, quantisation) for each in _resized(original, copy)):
            return True
    return _are_resized_from_one_original(smaller, larger, quantisation)


def _are_resized_from_one_original(
    one: Image.Image, other: Image.Image, quantisation: float
) -> bool:
    """Return whether they differ only near edges, where two ways of resizing an image disagree."""
    size = min(one.width, other.width), min(one.height, other.height)
    if min(size) < _MIN_BLURRED_SIDE:
        return False
    first, second = (_planes(each.resize(size, Image.Resampling.BICUBIC)) for each in (one, other))
    sigma, levels, per_step = _RESIZING_LIMIT
    excess = np.abs(_blurred(first - second, sigma)).max(axis=-1) - levels - per_step * quantisation
    allowed = _CONTRAST_SHARE * (np.maximum(_contrast(first), _contrast(second)) + 1)
    return bool((excess <= allowed).all()) and not _have_own_noise(first, second, quantisation)


def _contrast(planes: Planes) -> NDArray[Any]:
    brightness = planes[..., 0]
    return np.asarray(np.sqrt(_blurred((brightness - _blurred(brightness, 1)) ** 2, 4)))


def _are_copies_at_one_size(one: Planes, other: Planes, quantisation: float) -> bool:
    if _agree(one, other, quantisation):
        return not _have_own_noise(one, other, quantisation)
    # One may have been shrunk, compressed and enlarged again.
    (less, softer), (more, sharper) = sorted(
        ((float(np.std(_detail(each))), each) for each in (one, other)), key=itemgetter(0)
    )
    if less >= _SOFTER * more or min(one.shape[:2]) < _MIN_BLURRED_SIDE:
        return False
    return any(
        _agree(_blurred(sharper, sigma), softer, COARSE_QUANTISATION, scale=max(1.5, 2 * sigma))
        for sigma in _BLURS
    ) and not _have_own_noise(one, other, quantisation)


def _resized(image: Image.Image, like: Image.Image) -> Iterator[Image.Image]:
    """Yield the image at another's size, in each way that Pillow and OpenCV commonly resize."""
    import cv2

    yield from (image.resize(like.size, Image.Resampling[name]) for name in _FILTERS)
    for method in (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST):
        yield Image.fromarray(cv2.resize(np.asarray(image), like.size, interpolation=method))


def _planes(image: Image.Image) -> Planes:
    """Return brightness and two planes of colour, as H×W×3."""
    reduced = image.reduce(ceil(max(image.size) / _MAX_SIDE))
    return np.asarray(reduced.convert("YCbCr"), np.float32)


def _agree(one: Planes, other: Planes, quantisation: float, scale: float = 1) -> bool:
    difference = one - other
    checks = [(difference[..., 0], limit) for limit in _BRIGHTNESS_LIMITS]
    return all(
        np.abs(_blurred(planes, scale * sigma)).max() <= levels + per_step * quantisation
        for planes, (sigma, levels, per_step) in (*checks, (difference[..., 1:], _COLOUR_LIMIT))
    )


def _have_own_noise(one: Planes, other: Planes, quantisation: float) -> bool:
    """Return whether each has fine detail that the other lacks, as two exposures of one scene have.

    The median block is judged, since noise is everywhere and compression's errors are near edges.
    """
    _, levels, per_step = _DETAIL_LIMIT
    first, second = _detail(one), _detail(other)
    unshared = min(
        float(np.median(np.asarray(Image.fromarray(own * (own - rest)).reduce(_BLOCK))))
        for own, rest in ((first, second), (second, first))
    )
    return unshared > (levels + per_step * quantisation) ** 2


def _detail(planes: Planes) -> NDArray[Any]:
    return np.asarray(planes[..., 0] - _blurred(planes[..., 0], _DETAIL_LIMIT[0]))


def _blurred(planes: Planes, sigma: float) -> NDArray[Any]:
    import cv2

    return cv2.GaussianBlur(planes, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
