"""A domain's usable files in their fixed order, and what is known of the rest."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.hashing import digest, digest_bytes
from shiftproof.core.images.decoding import MAX_PIXELS
from shiftproof.core.images.index import State, Verdicts

_FILES_NAMED = 10
# An image that leaves so many of its dataset's bits unused has at most 16 of the 256 levels.
_DIM_BITS = 4
_FATES = {
    State.TRUNCATED: "kept",
    State.MULTI_FRAME: "read as their first frame",
    State.UNREADABLE: "left out",
    State.OVERSIZED: f"left out for having over {MAX_PIXELS:,} pixels",
}


class Examples:
    """A published dataset keeps its listed order, for DomainBed's splits.

    A user's, in `own_folder`, is ordered by class and content, so that neither the names of its
    files nor the form that it came in affects a result.
    """

    def __init__(
        self, name: str, files: Listing, verdicts: Verdicts, *, own_folder: Path | None = None
    ) -> None:
        self.name, self._files, self._own_folder = name, files, own_folder
        self._verdicts = verdicts
        labels = np.asarray(files.labels)
        kept = np.flatnonzero(verdicts["state"] < State.UNREADABLE)
        roles, groups = np.asarray(files.roles), _groups(files, verdicts)
        if own_folder:
            ties = (roles[kept], *([] if groups is None else [groups[kept]]))
            kept = kept[np.lexsort((*ties, verdicts["content"][kept].view("S16"), labels[kept]))]
        self._kept = kept
        self.labels = labels[kept]
        # As in `Domain`.
        self.groups = None if groups is None else groups[kept]
        self.roles = roles[kept] if roles[kept].any() else None
        # The most that any of its 16-bit files uses; 0 if it has none.
        self.bits = int(self.column("bits").max(initial=0))
        self.warnings = tuple(self._warnings())

    def __len__(self) -> int:
        return len(self._kept)

    def column(self, name: str) -> NDArray[Any]:
        """Return one field of each example's `Verdict`."""
        return np.asarray(self._verdicts[name][self._kept])

    def content_hash(self, at: int) -> bytes:
        return bytes(self._verdicts["content"][self._kept[at]])

    def path(self, at: int) -> str:
        return self._files.path(self._kept[at])

    def shown(self, at: int) -> str:
        return self._shown(self.path(at))

    def files_that_are(self, state: State) -> Iterator[str]:
        affected = np.flatnonzero(self._verdicts["state"] == state)
        return (self._shown(self._files.path(int(at))) for at in affected)

    @cached_property
    def fingerprint(self) -> str:
        """The `digest` of the list of each file's hash and label, without making that list."""
        hashed, contents = hashlib.sha256(b"["), self._verdicts["content"]
        for position, (at, label) in enumerate(zip(self._kept, self.labels, strict=True)):
            pair = f'["{contents[at].tobytes().hex()}",{label}]'
            hashed.update(f",{pair}".encode() if position else pair.encode())
        hashed.update(b"]")
        return hashed.hexdigest()[:32]

    def dim_warnings(self, bits: int) -> Iterator[str]:
        """Name the 16-bit files that come out nearly black when they are scaled from `bits`."""
        used = self.column("bits")
        if len(dim := np.flatnonzero((used > 0) & (used <= bits - _DIM_BITS))):
            names = ", ".join(repr(self.shown(at)) for at in dim[:_FILES_NAMED])
            yield (
                f"dim_images: {len(dim)} in {self.name}, nearly black, as other images use {bits} "
                f"bits and all share one scale: {names}{', …' * (len(dim) > _FILES_NAMED)}"
            )

    def _warnings(self) -> Iterator[str]:
        for state, fate in _FATES.items():
            if count := np.count_nonzero(self._verdicts["state"] == state):
                names = ", ".join(map(repr, islice(self.files_that_are(state), _FILES_NAMED)))
                more = ", …" if count > _FILES_NAMED else ""
                yield f"{state.name.lower()}_images: {count} in {self.name}, {fate}: {names}{more}"

    def _shown(self, path: str) -> str:
        if self._own_folder:
            return path.removeprefix(f"{self._own_folder}{os.sep}")
        return "/".join(Path(path).parts[-2:])


def _groups(files: Listing, verdicts: Verdicts) -> NDArray[np.uint64] | None:
    """A hash of each file's group, if any has one. A file with none is a group of its own."""
    numbers = np.asarray(files.group_of)
    if not numbers.any():
        return None
    hashes = np.array([int(digest(name)[:16], 16) for name in files.groups], np.uint64)
    own = np.ascontiguousarray(verdicts["content"]).view("<u8")[::2]
    return np.where(numbers > 0, hashes[numbers], own)


def fingerprint_of(domains: Iterable[Examples]) -> str:
    return digest([domain.fingerprint for domain in domains])


def split_fingerprint(groups: NDArray[np.uint64] | None, roles: NDArray[np.uint8] | None) -> str:
    """Return the identity of a domain's groups and assigned splits. Empty if it has neither."""
    parts = [None if each is None else digest_bytes(each.tobytes()) for each in (groups, roles)]
    return digest(parts) if any(parts) else ""
