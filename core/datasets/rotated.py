"""Digits dealt to six domains, each turned counter-clockwise by the angle that names it."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from shiftproof.core.catalogue.layout import damaged, mnist_files, read_idx
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.hashing import derive_seed, digest_bytes

Bytes = NDArray[np.uint8]
SIDE = 28


class HeldDomain(Domain):
    """A domain that is small enough to hold in memory, as 8-bit pixels."""

    def __init__(self, name: str, pixels: Bytes, labels: Bytes) -> None:
        self.name = name
        self.labels = torch.from_numpy(labels.astype(np.int64))
        self.fingerprint = digest_bytes(pixels.tobytes() + labels.tobytes())
        self._pixels = torch.from_numpy(pixels)

    def read(self, indices: Tensor) -> Tensor:
        return self._pixels[indices] / 255


class Rotated(Dataset):
    @abstractmethod
    def _read_upright(self) -> tuple[Bytes, Bytes]:
        """Every digit, as N×28×28 pixels, and the labels."""

    @cached_property
    def _upright(self) -> tuple[Bytes, Bytes]:
        return self._read_upright()

    def fingerprint(self) -> str:
        return digest_bytes(b"".join(part.tobytes() for part in self._upright))

    def _load(self, name: str) -> Domain:
        pixels, labels = self._upright
        angles = list(self.entry.domains)
        order = np.random.RandomState(derive_seed(self.seed, "deal")).permutation(len(labels))
        hand = order[angles.index(name) :: len(angles)]
        turned = np.stack([self._turn(digit, int(name)) for digit in pixels[hand]])
        return HeldDomain(name, turned[:, None], labels[hand])

    def _turn(self, digit: Bytes, degrees: int) -> Bytes:
        image = Image.fromarray(digit).rotate(degrees, Image.Resampling.BILINEAR)
        return np.asarray(image.resize((self.image_size,) * 2, Image.Resampling.BILINEAR))


class RotatedMnist(Rotated):
    def _read_upright(self) -> tuple[Bytes, Bytes]:
        assert self.contents.location is not None
        parts = []
        for path in mnist_files(self.contents.location):
            content = read_idx(self.entry, path)
            header, item = (16, SIDE * SIDE) if "images" in path.name else (8, 1)
            if len(content) != header + item * int.from_bytes(content[4:8]):
                raise damaged(self.entry, path)
            parts.append(np.frombuffer(content, np.uint8, offset=header))
        return np.concatenate(parts[0::2]).reshape(-1, SIDE, SIDE), np.concatenate(parts[1::2])


class RotatedDigits(Rotated):
    def _read_upright(self) -> tuple[Bytes, Bytes]:
        from sklearn.datasets import load_digits  # slow to import, and MNIST does not need it

        bundled = load_digits()
        # The margin leaves room to turn. A softer filter would blur the strokes to a faint grey.
        scaled = [
            Image.fromarray(digit).resize((24, 24), Image.Resampling.LANCZOS)
            for digit in np.round(bundled.images * 255 / 16).astype(np.uint8)
        ]
        pixels = np.stack([np.pad(np.asarray(image), 2) for image in scaled])
        return pixels, bundled.target.astype(np.uint8)
