"""A domain's usable files in their fixed order, and what is known of the rest."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.datasets.images import MAX_PIXELS
from shiftproof.core.datasets.index import State, Verdicts
from shiftproof.core.hashing import digest

_FILES_NAMED = 10
_FATES = {
    State.TRUNCATED: "kept",
    State.MULTI_FRAME: "read as their first frame",
    State.DIM: "nearly black until you rescale them, as they use at most 12 of their 16 bits",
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
        if own_folder:
            kept = kept[np.lexsort((verdicts["content"][kept].view("S16"), labels[kept]))]
        self._kept = kept
        self.labels = labels[kept]
        # Equal for files that decode to the same pixels.
        self.pictures = verdicts["picture"][kept]
        self.warnings = tuple(self._warnings())

    def __len__(self) -> int:
        return len(self._kept)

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


def fingerprint_of(domains: Iterable[Examples]) -> str:
    return digest([domain.fingerprint for domain in domains])
