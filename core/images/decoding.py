"""Decode image files as people have them into RGB."""

import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from PIL import Image, ImageFile, ImageOps

from shiftproof.core.images import bit_depth

MAX_PIXELS = 80_000_000
# Pillow picks a decoder by content, and some of its others start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
# Pillow's tolerance of cut files is one switch for the whole process.
_SWITCH = threading.Lock()
# That of JPEG at quality 50. It is assumed of a lossy file that does not state its own.
COARSE_QUANTISATION = 58


class Picture(NamedTuple):
    image: Image.Image
    # Only the first of its pages or frames is read.
    has_frames: bool
    # How many bits of a 16-bit file its levels use; 0 for any other file.
    bits: int
    # The mean step to which a lossy file rounds its coefficients; 0 for a lossless one.
    quantisation: float


def decode(path: Path, bits: int | None = None) -> Image.Image:
    """Decode the file to 8-bit RGB. See `read_picture` for `bits`."""
    return read_picture(path, allow_truncated=True, bits=bits).image


def read_picture(
    path: Path,
    *,
    allow_truncated: bool,
    bits: int | None = None,
    counting: Callable[[int], None] | None = None,
) -> Picture:
    """Decode a file. A 16-bit one is scaled from `bits` bits, by default from those that it uses.

    Before decoding, it tells `counting` of the pixels, or raises `DecompressionBombError`.
    """
    with _SWITCH, warnings.catch_warnings(action="ignore"):
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, allow_truncated
        try:
            with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                if (pixels := image.width * image.height) > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if counting:
                    counting(pixels)
                return _picture(image, path, bits)
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def _picture(file: ImageFile.ImageFile, path: Path, bits: int | None) -> Picture:
    if file.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    # A camera's second frame is a preview or a depth map.
    has_frames = file.format != "MPO" and getattr(file, "is_animated", False)
    quantisation = _quantisation(file)
    image: Image.Image = file
    if bit_depth.is_deep(file):
        image, used = bit_depth.to_eight_bits(file, path, bits)
    else:
        used = 0
        file.load()
        ImageOps.exif_transpose(file, in_place=True)
    if image.has_transparency_data:  # the colour stored under a clear pixel is arbitrary
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return Picture(image.convert("RGB"), has_frames, used, quantisation)


def _quantisation(file: ImageFile.ImageFile) -> float:
    if tables := getattr(file, "quantization", None):
        return fmean(tables[min(tables)])
    lossy = file.format in ("WEBP", "GIF") or "jpeg" in str(file.info.get("compression"))
    return COARSE_QUANTISATION * lossy
