"""Try every image file once, before training, and remember the verdict until the file changes."""

import errno
import hashlib
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import DecompressionBombError

from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.images.decoding import read_picture
from shiftproof.core.images.similarity import THUMBNAIL_VALUES, signature

log = logging.getLogger(__name__)

_FILES_PER_REPORT = 2000
# A row for each file: a hash of its stamp, and then the fields of its `Verdict`.
_ROW = np.dtype(
    [
        *(("stamp", "u8"), ("state", "u1"), ("content", "V16"), ("picture", "u8"), ("bits", "u1")),
        *(("hash", "u8"), ("thumbnail", f"V{THUMBNAIL_VALUES}")),
    ]
)
Verdicts = NDArray[np.void]


class State(IntEnum):
    """A file's condition, stored by number. Those before `UNREADABLE` are used."""

    WHOLE = 0
    TRUNCATED = 1
    MULTI_FRAME = 2
    UNREADABLE = 3
    OVERSIZED = 4


class Verdict(NamedTuple):
    state: State
    # Hashes of its bytes and of its pixels.
    content: bytes = bytes(16)
    picture: int = 0
    # How many of 16 its levels use, or 0.
    bits: int = 0
    # Its `signature`.
    hash: int = 0
    thumbnail: bytes = bytes(THUMBNAIL_VALUES)
    # How many it took to find out. This is not stored.
    pixels: int = 0


def examine_files(
    files: Listing, record: Path | None, watch: Callable[[str, Verdict], None] | None = None
) -> Verdicts:
    """Decode and judge each file, reusing the verdicts in `record`. `watch` is shown each."""
    known = recall(record, _ROW)
    stamps = np.ascontiguousarray(known["stamp"])
    verdicts, learnt = np.zeros(len(files), _ROW), False
    for at, (path, _) in enumerate(files):
        key = np.uint64(_short_hash(os.fsencode(stamp(path))))
        place = stamps.searchsorted(key)
        if place < len(stamps) and stamps[place] == key:
            _, state, *facts = known[place].item()
            verdict = Verdict(State(state), *facts)
        else:
            verdict, learnt = _examine(Path(path)), True
        verdicts[at] = (key, *verdict[:-1])
        if watch:
            watch(path, verdict)
        if (at + 1) % _FILES_PER_REPORT == 0:  # this also tells a worker that it is not hung
            log.info("Checked %d of %d images", at + 1, len(files))
    if record and learnt:
        remember(record, verdicts[verdicts["stamp"].argsort()])
    return verdicts


def remember(record: Path | None, rows: NDArray[Any]) -> None:
    """Save the rows if that can be done. Without them, the next run only takes longer."""
    if record:
        with suppress(OSError):
            record.parent.mkdir(parents=True, exist_ok=True)
            draft = record.with_suffix(f".{secrets.token_hex(4)}.npy")
            np.save(draft, rows)
            draft.replace(record)


def recall(record: Path | None, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the rows that `remember` saved, or none if they are lost or of another type."""
    with suppress(OSError, ValueError, EOFError):
        if record and (known := np.load(record)).dtype == dtype:
            return np.asarray(known)
    return np.zeros(0, dtype)


def stamp(path: str) -> str:
    """Return a text that changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:  # a missing file, or a dangling link
        return path
    # ctime also moves when a copy keeps the size and the modification time.
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _examine(path: Path) -> Verdict:
    if not path.is_file():  # opening a pipe would wait for ever
        return Verdict(State.UNREADABLE)
    pixels: list[int] = []
    for allow_truncated in (False, True):
        try:
            image, has_frames, bits, _ = read_picture(
                path, allow_truncated=allow_truncated, counting=pixels.append
            )
        except DecompressionBombError:
            return Verdict(State.OVERSIZED)
        except Exception as error:  # Pillow's decoders raise many kinds
            if _is_the_machines_fault(error):
                raise  # the file may be sound, and leaving it out would change the split
            continue
        oddity = State.MULTI_FRAME if has_frames else State.WHOLE
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()[:16]
        picture = _short_hash(image.tobytes()) ^ image.width
        state = State.TRUNCATED if allow_truncated else oddity
        return Verdict(state, content, picture, bits, *signature(image), pixels[0])
    return Verdict(State.UNREADABLE, pixels=max(pixels, default=0))


def _is_the_machines_fault(error: Exception) -> bool:
    if isinstance(error, OSError):
        # A file that has just gone, or a seek that a bad header asked for.
        return error.errno not in (None, errno.ENOENT, errno.EINVAL)
    return isinstance(error, MemoryError)
