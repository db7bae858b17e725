"""Decode image files as people have them into RGB."""

import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

MAX_PIXELS = 80_000_000
# Pillow picks a decoder by content, and some of its others start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
# Pillow's tolerance of cut files is one switch for the whole process.
_SWITCH = threading.Lock()
_WHITE_IS_ZERO = 0


class Picture(NamedTuple):
    image: Image.Image
    # Only the first of its pages or frames is read.
    has_frames: bool
    # It has 16 bits and uses at most 12, so that it comes out nearly black.
    is_dim: bool


def decode(path: Path) -> Image.Image:
    return read_picture(path, allow_truncated=True).image


def read_picture(
    path: Path, *, allow_truncated: bool, counting: Callable[[int], None] | None = None
) -> Picture:
    """Before decoding, it tells `counting` of the pixels, or raises `DecompressionBombError`."""
    with _SWITCH, warnings.catch_warnings(action="ignore"):
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, allow_truncated
        try:
            with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                if (pixels := image.width * image.height) > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if counting:
                    counting(pixels)
                return _picture(image)
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def _picture(image: Image.Image) -> Picture:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    # A camera's second frame is a preview or a depth map.
    has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if is_deep := image.mode.startswith("I"):
        image = _to_eight_bits(image)
    is_dim = is_deep and 0 < np.asarray(image.getchannel(0)).max() <= 16
    if image.has_transparency_data:  # the colour stored under a clear pixel is arbitrary
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return Picture(image.convert("RGB"), has_frames, bool(is_dim))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey at 255, to near white."""
    tags = getattr(image, "tag_v2", {})
    white = 4095 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 65535
    levels = np.asarray(image)
    if levels.min() < 0 or levels.max() > white:
        raise ValueError("signed and 32-bit pixels have no fixed range")
    scale = np.round(np.arange(white + 1) / white * 255).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        scale = scale[::-1]  # Pillow turns these round only up to 8 bits
    if (clear := image.info.get("transparency")) is not None:
        scale[clear] = 255
    return Image.fromarray(scale[levels])
