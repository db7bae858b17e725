"""Scale 16-bit images to 8 bits, from the range that they really use."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

FULL_DEPTH = 16
# Those of sensors and scanners.
_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)
_WHITE_IS_ZERO = 0


def is_deep(file: ImageFile.ImageFile) -> bool:
    """Return whether a file that is not loaded yet has over 8 bits in a channel."""
    if file.mode.startswith("I"):
        return True
    # Pillow shows deep colour as 8-bit. Only its instructions to the decoder tell.
    if file.mode not in ("RGB", "RGBA") or not file.tile:
        return False
    decoder, _, _, arguments = file.tile[0]
    if file.format == "PPM":
        return decoder == "ppm" and isinstance(arguments, tuple) and arguments[-1] == 65535
    if file.format == "TIFF":
        return FULL_DEPTH in _tags(file).get(ExifTags.Base.BitsPerSample, ())
    return file.format == "PNG" and ";16" in str(arguments)


def to_eight_bits(
    file: ImageFile.ImageFile, path: Path, bits: int | None
) -> tuple[Image.Image, int]:
    """Return the image, upright and scaled from `bits` bits or else from its own, and its own bits.

    A file that declares 12 bits is scaled from those, and has 0 as its own.
    """
    if not file.mode.startswith("I"):
        return _colour(file, path, bits)
    file.load()
    ImageOps.exif_transpose(file, in_place=True)
    levels = np.asarray(file)
    if levels.min() < 0 or levels.max() >= 2**FULL_DEPTH:
        raise ValueError("signed and 32-bit pixels have no fixed range")
    clear = levels == file.info.get("transparency", -1)
    if _tags(file).get(ExifTags.Base.BitsPerSample) == (12,):
        used, bits = 0, 12
    else:
        used = _bits_used(levels[~clear])
    grey = _scaled(levels, bits or used)
    if _tags(file).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey  # Pillow turns these round only up to 8 bits
    grey[clear] = 255
    return Image.fromarray(grey), used


def _colour(file: ImageFile.ImageFile, path: Path, bits: int | None) -> tuple[Image.Image, int]:
    import cv2  # slow to import, and few datasets need it

    levels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None or levels.dtype != np.uint16 or levels.ndim != 3:
        raise ValueError("the 16-bit colour cannot be decoded")
    colour, alpha = levels[..., 2::-1], levels[..., 3:]
    used = _bits_used(colour[alpha[..., 0] > 0] if alpha.size else colour)
    image = Image.fromarray(np.dstack([_scaled(colour, bits or used), _scaled(alpha, FULL_DEPTH)]))
    if file.format != "TIFF":  # OpenCV has turned a TIFF upright already
        image.info["exif"] = file.getexif().tobytes()
        ImageOps.exif_transpose(image, in_place=True)
    return image, used


def _bits_used(levels: NDArray[Any]) -> int:
    peak = int(levels.max(initial=0))
    return next(depth for depth in _DEPTHS if peak < 2**depth)


def _scaled(levels: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    scale = np.round(np.arange(2**bits) / (2**bits - 1) * 255).astype(np.uint8)
    return np.asarray(scale.take(levels, mode="clip"))


def _tags(file: Image.Image) -> Any:
    return getattr(file, "tag_v2", {})
