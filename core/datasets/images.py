"""Decode image files as people have them into RGB."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

# Pillow picks a decoder by content, and some of its others start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")


def decode(path: Path, *, allow_truncated: bool = True) -> Image.Image:
    before = ImageFile.LOAD_TRUNCATED_IMAGES
    ImageFile.LOAD_TRUNCATED_IMAGES = allow_truncated  # Pillow has only this global switch
    try:
        with Image.open(path, formats=_FORMATS) as image:
            image.load()
            return _to_rgb(ImageOps.exif_transpose(image))
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255, to near white
        levels = np.clip(np.round(np.asarray(image) / 257), 0, 255)
        image = Image.fromarray(levels.astype(np.uint8))
    if image.has_transparency_data:  # the colour stored under a clear pixel is arbitrary
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image.convert("RGB")
