"""What the digit datasets share: the digits are shuffled by the seed and dealt to the domains."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from shiftproof.core.catalogue.scanners.mnist import SIDE, read_items
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.hashing import derive_seed, digest_bytes
from shiftproof.core.images.index import stamp

Bytes = NDArray[np.uint8]
Value = TypeVar("Value")

# Drawing the domains takes seconds, and a worker's next run most often needs the same ones.
_last_digits: dict[Hashable, tuple[Bytes, Bytes]] = {}
_last_domains: dict[Hashable, dict[str, Domain]] = {}


def _remembered(last: dict[Hashable, Value], key: Hashable, make: Callable[[], Value]) -> Value:
    if key not in last:
        last.clear()
        last[key] = make()
    return last[key]


class InMemoryDomain(Domain):
    """A domain that is small enough to hold in memory, as 8-bit pixels."""

    def __init__(self, name: str, pixels: Bytes, labels: Bytes) -> None:
        self.name = name
        self.labels = torch.from_numpy(labels.astype(np.int64))
        self.fingerprint = digest_bytes(pixels.tobytes() + labels.tobytes())
        self._pixels = torch.from_numpy(pixels)

    def read(self, indices: Tensor) -> Tensor:
        return self._pixels[indices] / 255


class Digits(Dataset):
    """The digits are MNIST's, unless a subclass reads others."""

    def _read_digits(self) -> tuple[Bytes, Bytes]:
        """Return every digit, as N×28×28 pixels, and the labels."""
        files = self.contents.shared_files
        parts = [np.frombuffer(read_items(self.entry, path), np.uint8) for path in files]
        return np.concatenate(parts[0::2]).reshape(-1, SIDE, SIDE), np.concatenate(parts[1::2])

    @cached_property
    def _source(self) -> Hashable:
        return (type(self), *(stamp(str(path)) for path in self.contents.shared_files))

    @cached_property
    def _digits(self) -> tuple[Bytes, Bytes]:
        return _remembered(_last_digits, self._source, self._read_digits)

    def domain(self, name: str) -> Domain:
        if not self._domains:
            key = (self._source, self.seed, self.image_size)
            self._domains = _remembered(_last_domains, key, dict)
        return super().domain(name)

    def fingerprint(self) -> str:
        return digest_bytes(b"".join(part.tobytes() for part in self._digits))

    def _dealt_to(self, name: str) -> tuple[Bytes, Bytes]:
        pixels, labels = self._digits
        names = list(self.entry.domains)
        order = np.random.RandomState(derive_seed(self.seed, "deal")).permutation(len(labels))
        hand = order[names.index(name) :: len(names)]
        return pixels[hand], labels[hand]

    def _sized(self, image: Image.Image) -> Bytes:
        return np.asarray(image.resize((self.image_size,) * 2, Image.Resampling.BILINEAR))
