"""Pictures that occur more than once, under any name and in any lossless encoding."""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftproof.core.datasets.examples import Examples

_NAMED = 3


def shared_images(domains: Sequence[Examples]) -> tuple[int, list[str]]:
    """How many pictures are in more than one domain, and the warning if any is."""
    distinct = np.concatenate([np.unique(domain.pictures) for domain in domains])
    pictures, spread = np.unique(distinct, return_counts=True)
    shared = pictures[spread > 1]
    if not len(shared):
        return 0, []
    shares = ", ".join(
        f"{count:,} of {len(domain.labels):,} in {domain.name}"
        for domain in domains
        if (count := np.count_nonzero(np.isin(domain.pictures, shared)))
    )
    named = [" = ".join(list(_first_copies(domains, each))[:_NAMED]) for each in shared[:_NAMED]]
    more = "; …" if len(shared) > _NAMED else ""
    return len(shared), [
        f"shared_images: {len(shared):,} in more than one domain, so such a domain leaks into "
        f"training when it is held out, and its figures are too high ({shares}): "
        f"{'; '.join(named)}{more}"
    ]


def _first_copies(domains: Sequence[Examples], picture: np.uint64) -> Iterator[str]:
    for domain in domains:
        for at in np.flatnonzero(domain.pictures == picture)[:1]:
            yield f"{domain.shown(at)!r} in {domain.name}"


def repeated_images(domains: Sequence[Examples]) -> Iterator[str]:
    for domain in domains:
        pictures, counts = np.unique(domain.pictures, return_counts=True)
        if extra := len(domain.pictures) - len(pictures):
            copies = np.flatnonzero(domain.pictures == pictures[counts.argmax()])[:2]
            yield (
                f"repeated_images: {extra:,} in {domain.name} repeat another there, so its "
                "figures as a source may be too high: "
                + " = ".join(repr(domain.shown(at)) for at in copies)
            )
