"""Divide one domain's examples among training, selection and scoring.

It depends on that domain and the seed alone, so no held-out domain can shape a model.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shiftproof.core.catalogue.dataset_entry import smaller_split
from shiftproof.core.catalogue.listing import Role
from shiftproof.core.hashing import derive_seed

Indices = NDArray[np.int64]
Groups = NDArray[np.uint64]

# From so many groups on, two or more are scored, since one gives no useful interval.
_MANY_GROUPS = 8


class Partition(NamedTuple):
    """A domain's examples by their use. Each part is in shuffled order, and may be empty."""

    # As a source.
    training: Indices
    validation: Indices
    test: Indices
    # As the held-out domain: what is scored, and what `oracle` selection looks at.
    target: Indices
    oracle: Indices


def published_partition(order: Indices) -> Partition:
    """Split the shuffled examples into DomainBed's 80 % and 20 %."""
    cut = smaller_split(len(order))
    return Partition(order[cut:], order[:cut], order[:cut], order[cut:], order[:cut])


def separate_partition(
    order: Indices, groups: Groups | None, roles: NDArray[np.uint8] | None, seed: int
) -> Partition:
    """Split into parts that share no example and no group, unless the user's `roles` do."""
    if roles is not None and roles.max() > Role.TRAIN:
        return _assigned(order, groups, roles, seed)
    if groups is None:
        published = published_partition(order)
        test, validation = np.array_split(published.test, 2)
        return published._replace(validation=validation, test=test)
    ranks, count = _ranks(groups[order], seed)
    held = smaller_split(count)
    scored = max(held - held // 2, 2 if count >= _MANY_GROUPS else int(count >= 2))
    held = max(held, scored + (count >= 3))
    chosen_on = (ranks >= scored) & (ranks < held)
    training, validation, test = order[ranks >= held], order[chosen_on], order[ranks < scored]
    return Partition(training, validation, test, order[~chosen_on], validation)


def _assigned(
    order: Indices, groups: Groups | None, roles: NDArray[np.uint8], seed: int
) -> Partition:
    """Split by the user's roles. Without both `test` and `val`, a tenth of `train` validates."""
    scored = roles.max()
    training, test = order[roles[order] <= Role.TRAIN], order[roles[order] == scored]
    validation = order[(roles[order] == Role.VAL) & (scored == Role.TEST)]
    if not len(validation):
        positions = np.arange(len(training)), len(training)
        ranks, count = positions if groups is None else _ranks(groups[training], seed)
        chosen_on = ranks < max(count // 10, int(count >= 2))
        training, validation = training[~chosen_on], training[chosen_on]
    return Partition(training, validation, test, test, validation)


def _ranks(groups: Groups, seed: int) -> tuple[Indices, int]:
    """Return the place of each example's group in a random order, and the number of groups.

    The order is by a hash of the group, so that one which is in several domains tends to fall in
    the same part of each.
    """
    distinct, inverse = np.unique(groups, return_inverse=True)
    keys = np.array([derive_seed(seed, "group", each) for each in distinct.tolist()], np.int64)
    return keys.argsort(kind="stable").argsort()[inverse], len(distinct)
