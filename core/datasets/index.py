"""Try every image file once, before training, and remember the verdict until the file changes."""

import errno
import json
import logging
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from shiftproof.core.datasets.images import decode
from shiftproof.core.hashing import digest_bytes

log = logging.getLogger(__name__)

_FILES_PER_REPORT = 2000


class Verdict(NamedTuple):
    state: Literal["whole", "truncated", "unreadable"]
    content_hash: str


def examine_files(paths: Sequence[str], record: Path) -> list[Verdict]:
    """`record` is the file that remembers this list's verdicts."""
    try:
        known = {key: Verdict(*kept) for key, kept in json.loads(record.read_text()).items()}
    except (OSError, ValueError):
        known = {}
    stamps, verdicts = [], {}
    for path in paths:
        stamps.append(key := stamp(path))
        verdicts[key] = known.get(key) or _examine(Path(path))
        if len(stamps) % _FILES_PER_REPORT == 0:  # this also tells a worker that it is not hung
            log.info("Checked %d of %d images", len(stamps), len(paths))
    if verdicts != known:
        with suppress(OSError):  # without the record, the next run only takes longer
            record.parent.mkdir(parents=True, exist_ok=True)
            draft = record.with_suffix(f".{secrets.token_hex(4)}")
            draft.write_text(json.dumps(verdicts))
            draft.replace(record)
    return [verdicts[key] for key in stamps]


def stamp(path: str) -> str:
    """It changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:  # a missing file, or a dangling link
        return path
    # ctime also moves when a copy keeps the size and the modification time.
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _examine(path: Path) -> Verdict:
    for allow_truncated in (False, True):
        try:
            decode(path, allow_truncated=allow_truncated)
        except Exception as error:  # Pillow's decoders raise many kinds
            if _is_the_machines_fault(error):
                raise  # the file may be sound, and leaving it out would change the split
            continue
        return Verdict("truncated" if allow_truncated else "whole", digest_bytes(path.read_bytes()))
    return Verdict("unreadable", "")


def _is_the_machines_fault(error: Exception) -> bool:
    if isinstance(error, OSError):
        # A dangling link, a folder with an image's name, or a seek that a bad header asked for.
        return error.errno not in (None, errno.ENOENT, errno.EISDIR, errno.EINVAL)
    return isinstance(error, MemoryError)
