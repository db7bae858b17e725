from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shiftproof.core.catalogue.listing import Role
from shiftproof.core.datasets.partition import published_partition, separate_partition

SEEDS = st.integers(0, 2**32 - 1)


def shuffled(count, seed):
    return np.random.RandomState(seed).permutation(count)


@given(st.integers(5, 500), SEEDS)
def test_only_the_twenty_percent_departs_from_domainbed(count, seed):
    order = shuffled(count, seed)
    ours, theirs = separate_partition(order, None, None, seed), published_partition(order)
    assert ours.training.tolist() == ours.target.tolist() == order[int(0.2 * count) :].tolist()
    assert [*ours.test, *ours.validation] == theirs.test.tolist() == ours.oracle.tolist()
    assert len(ours.test) - len(ours.validation) in (0, 1)


@given(st.lists(st.integers(0, 40), min_size=5, max_size=200), SEEDS)
def test_no_group_is_in_two_parts(groups, seed):
    groups = np.array(groups, np.uint64)
    parts = separate_partition(shuffled(len(groups), seed), groups, None, seed)
    for division in (parts[:3], parts[3:]):
        assert sorted(np.concatenate(division)) == list(range(len(groups)))
        for first, second in combinations(division, 2):
            assert not set(groups[first]) & set(groups[second])
    assert sum(len(part) > 0 for part in parts[:3]) == min(len(set(groups)), 3)
    assert len(parts.training) > 0


@given(st.lists(st.sampled_from(Role), min_size=5, max_size=60), st.booleans(), SEEDS)
def test_an_assigned_split_is_kept(roles, grouped, seed):
    roles = np.array([*roles, Role.VAL], np.uint8)
    groups = np.arange(len(roles), dtype=np.uint64) // 2 if grouped else None
    parts = separate_partition(shuffled(len(roles), seed), groups, roles, seed)
    scored = Role.TEST if Role.TEST in roles else Role.VAL
    assert set(parts.test) == set(parts.target) == set(np.flatnonzero(roles == scored))
    assert all(roles[parts.training] <= Role.TRAIN)
    assert sorted(np.concatenate(parts[:3])) == list(range(len(roles)))
