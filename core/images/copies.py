"""Pictures that occur more than once in a dataset: exactly, resized or re-encoded."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftproof.core.images.decoding import Picture, read_picture
from shiftproof.core.images.examples import Examples, fingerprint_of
from shiftproof.core.images.index import recall, remember
from shiftproof.core.images.neighbours import likely_copies
from shiftproof.core.images.similarity import are_copies

log = logging.getLogger(__name__)

# Raise it when other images would be taken for copies.
COPIES_VERSION = 1
_NAMED, _PAIRS_PER_REPORT = 3, 500

Numbers = NDArray[np.int64]


class Copies:
    """The sets of a dataset's images that are one picture. `cache` is where to keep them."""

    def __init__(self, domains: Sequence[Examples], cache: Path | None = None) -> None:
        self._domains = domains
        self._starts = np.cumsum([0, *map(len, domains)])
        record = cache and cache / f"copies-{COPIES_VERSION}-{fingerprint_of(domains)}.npy"
        numbers = recall(record, np.dtype(np.int64))
        if len(numbers) != self._starts[-1]:
            numbers = self._search()
            remember(record, numbers)
        self._numbers: Numbers = numbers
        #: By domain: a number for each image, which is equal for copies of one picture.
        self.pictures = {
            domain.name: part
            for domain, part in zip(domains, np.split(numbers, self._starts[1:-1]), strict=True)
        }
        distinct = np.concatenate(list(map(np.unique, self.pictures.values())))
        #: The pictures that are in more than one domain.
        self.shared = _repeated(distinct)

    def _search(self) -> Numbers:
        from scipy.sparse import coo_array, csgraph  # slow to import

        def column(name: str) -> NDArray[Any]:
            return np.concatenate([domain.column(name) for domain in self._domains])

        _, firsts, exact = np.unique(column("picture"), return_index=True, return_inverse=True)
        thumbnails = column("thumbnail")[firsts].view(np.uint8).reshape(len(firsts), -1)
        pairs = likely_copies(column("hash")[firsts], thumbnails)

        @lru_cache(2)  # the pairs are sorted, so the next one often has the same first image
        def picture(at: int) -> Picture:
            domain, place = self._locate(firsts[at])
            return read_picture(Path(domain.path(place)), allow_truncated=True)

        confirmed = pairs[np.fromiter(_confirmed(pairs, picture), bool)]
        links = coo_array((np.ones(len(confirmed)), tuple(confirmed.T)), shape=(len(firsts),) * 2)
        return csgraph.connected_components(links, directed=False)[1][exact].astype(np.int64)

    def _locate(self, position: int) -> tuple[Examples, int]:
        number = int(self._starts.searchsorted(position, side="right")) - 1
        return self._domains[number], int(position - self._starts[number])

    def sets(self) -> Iterator[list[tuple[str, str]]]:
        """Yield the domains and files of each picture that has copies, shared ones first."""
        order = self._numbers.argsort(kind="stable")
        ordered = self._numbers[order]
        for picture in (*self.shared, *np.setdiff1d(_repeated(self._numbers), self.shared)):
            found = order[ordered.searchsorted(picture) : ordered.searchsorted(picture + 1)]
            yield [(domain.name, domain.shown(at)) for domain, at in map(self._locate, found)]

    def warnings(self, *, left_out: bool) -> Iterator[str]:
        """Count and name the copies. `left_out` says whether the figures leave them out."""
        if len(self.shared):
            counts = ", ".join(
                f"{count:,} of {len(own):,} in {name}"
                for name, own in self.pictures.items()
                if (count := np.count_nonzero(np.isin(own, self.shared)))
            )
            named = [
                " = ".join([f"{file!r} in {name}" for name, file in dict(each).items()][:_NAMED])
                for each in islice(self.sets(), min(_NAMED, len(self.shared)))
            ]
            fate = "left out of the target's figures" if left_out else "scored as published"
            yield (
                f"shared_images: {len(self.shared):,} in more than one domain, {fate} ({counts}): "
                + "; ".join(named + ["…"] * (len(self.shared) > _NAMED))
            )
        for domain in self._domains:
            own = self.pictures[domain.name]
            pictures, uses = np.unique(own, return_counts=True)
            if extra := len(own) - len(pictures):
                fate = "scored once at most" if left_out else "scored as published"
                files = map(domain.shown, np.flatnonzero(own == pictures[uses.argmax()])[:2])
                yield (
                    f"repeated_images: {extra:,} in {domain.name} repeat another there, {fate}: "
                    + " = ".join(map(repr, files))
                )


def _confirmed(pairs: Numbers, picture: Callable[[int], Picture]) -> Iterator[bool]:
    for done, (first, second) in enumerate(pairs.tolist(), 1):
        one, other = picture(first), picture(second)
        yield are_copies(one.image, other.image, max(one.quantisation, other.quantisation))
        if done % _PAIRS_PER_REPORT == 0:  # this also tells a worker that it is not hung
            log.info("Compared %d of %d pairs of similar images", done, len(pairs))


def _repeated(numbers: Numbers) -> Numbers:
    values, uses = np.unique(numbers, return_counts=True)
    return values[uses > 1]
