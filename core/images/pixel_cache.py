"""A domain's images, decoded and resized once into a file that all workers on a host share."""

import hashlib
import mmap
import os
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np
import PIL
import torch
from PIL import Image
from torch import Tensor

from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest
from shiftproof.core.images.decoding import decode

# Raise it when `decode` gives other pixels.
_VERSION = 2
# Each image is followed by a checksum, so one that is absent or half written is decoded again.
_CHECK = 4
# The most of the disk's room that these files may take, and how long unused ones are kept.
_SHARE_OF_DISK, _KEPT_SECONDS = 0.25, 7 * 24 * 3600


class Files(Protocol):
    @property
    def fingerprint(self) -> str: ...

    def __len__(self) -> int: ...

    def path(self, at: int) -> str: ...

    def content_hash(self, at: int) -> bytes:
        """Return the start of a file's SHA-256, from when it was indexed."""


class Pixels:
    """A cache of resized images in one file. Without room for it, they are decoded each time."""

    def __init__(self, files: Files, size: int, folder: Path, bits: int = 0) -> None:
        self._files = files
        self._bits = bits
        self._size = size
        self._slot = 3 * size * size + _CHECK
        self._path = folder / digest([_VERSION, PIL.__version__, files.fingerprint, size, bits])
        self._reserved = False

    def read(self, indices: Tensor) -> Tensor:
        """Return the images as bytes, N×3×H×W."""
        wanted = indices.tolist()
        slots = np.zeros((len(wanted), self._slot), np.uint8)
        if not self._reserved:
            self._reserved = True
            with suppress(OSError):
                _reserve(self._path, len(self._files) * self._slot)
        with suppress(OSError, ValueError):
            self._recall(wanted, slots)
        for at, slot in zip(wanted, slots, strict=True):
            if slot[-_CHECK:].tobytes() != _checksum(at, slot):
                slot[:-_CHECK] = self._decoded(at)
                slot[-_CHECK:] = list(_checksum(at, slot))
                with suppress(OSError):
                    self._keep(at, slot)
        images = torch.from_numpy(slots)[:, :-_CHECK]
        return images.reshape(-1, 3, self._size, self._size).contiguous()

    def _recall(self, wanted: list[int], slots: np.ndarray) -> None:
        """Read cached images by a brief map: a lasting one would count as our memory."""
        with (
            self._path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as kept,
        ):
            kept.madvise(mmap.MADV_RANDOM)
            for at, slot in zip(wanted, slots, strict=True):
                slot[:] = np.frombuffer(kept[at * self._slot : (at + 1) * self._slot], np.uint8)

    def _keep(self, at: int, slot: np.ndarray) -> None:
        """Write one image, not through the map, where a full disk would kill the process."""
        with self._path.open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), slot.tobytes(), at * self._slot)

    def _decoded(self, at: int) -> np.ndarray:
        path, indexed = Path(self._files.path(at)), self._files.content_hash(at)
        content = path.read_bytes() if path.exists() else b""
        if not hashlib.sha256(content).digest().startswith(indexed):
            raise InputError(
                f"{path} changed or went while this run was reading it. Retry the run."
            )
        resized = decode(path, self._bits).resize((self._size,) * 2, Image.Resampling.BILINEAR)
        return np.asarray(resized).transpose(2, 0, 1).ravel()


def _checksum(at: int, slot: np.ndarray) -> bytes:
    # Never zero, as a slot that was never written is.
    return (zlib.crc32(slot[:-_CHECK].data, at) or 1).to_bytes(_CHECK)


def _reserve(path: Path, length: int) -> None:
    """Create a sparse file, if there is room for all that it may come to hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    promised = used = 0
    for other in path.parent.iterdir():
        status = other.stat()
        if other != path and status.st_mtime < time.time() - _KEPT_SECONDS:
            other.unlink()
        else:
            promised, used = promised + status.st_size, used + status.st_blocks * 512
    room = _SHARE_OF_DISK * (shutil.disk_usage(path.parent).free + used)
    if path.exists() or promised + length <= room:
        path.touch()
        os.truncate(path, length)
