"""Digits dealt to six domains, each turned counter-clockwise by the angle that names it."""

import numpy as np
from PIL import Image

from shiftproof.core.datasets.base import Domain
from shiftproof.core.datasets.digits import Bytes, Digits, InMemoryDomain


class RotatedMnist(Digits):
    def _load(self, name: str) -> Domain:
        pixels, labels = self._dealt_to(name)
        turned = np.stack([self._turn(digit, int(name)) for digit in pixels])
        return InMemoryDomain(name, turned[:, None], labels)

    def _turn(self, digit: Bytes, degrees: int) -> Bytes:
        return self._sized(Image.fromarray(digit).rotate(degrees, Image.Resampling.BILINEAR))


class RotatedDigits(RotatedMnist):
    def _read_digits(self) -> tuple[Bytes, Bytes]:
        from sklearn.datasets import load_digits  # slow to import, and MNIST does not need it

        bundled = load_digits()
        # The margin leaves room to turn. A softer filter would blur the strokes to a faint grey.
        scaled = [
            Image.fromarray(digit).resize((24, 24), Image.Resampling.LANCZOS)
            for digit in np.round(bundled.images * 255 / 16).astype(np.uint8)
        ]
        pixels = np.stack([np.pad(np.asarray(image), 2) for image in scaled])
        return pixels, bundled.target.astype(np.uint8)
