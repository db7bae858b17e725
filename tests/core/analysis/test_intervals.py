import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from shiftproof.core.analysis.intervals import class_weights, mean_interval

ANSWERS = st.lists(st.tuples(st.booleans(), st.integers(0, 8)), min_size=1, max_size=60)


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_lone_examples_get_clopper_and_pearsons_interval(right):
    expected = binomtest(sum(right), len(right)).proportion_ci()
    assert mean_interval(right) == pytest.approx(expected, abs=1e-8)
    assert mean_interval(right, range(len(right))) == pytest.approx(expected, abs=1e-8)


@given(ANSWERS)
def test_copying_each_example_within_its_group_changes_nothing(answers):
    right, groups = np.array(answers).T
    low, high = mean_interval(right, groups)
    assert 0 <= low <= right.mean() <= high <= 1
    assert mean_interval(right.repeat(10), groups.repeat(10)) == pytest.approx((low, high))


@given(ANSWERS)
def test_the_balanced_interval_holds_the_mean_over_classes(answers):
    right, labels = np.array(answers).T
    low, high = mean_interval(right, None, class_weights(labels))
    assert low <= np.mean([right[labels == each].mean() for each in set(labels)]) <= high


RATES = {
    "all or nothing": (lambda draw, count: draw.integers(2, size=count), 0.5),
    "alike": (lambda draw, count: np.full(count, 0.8), 0.8),
    "a rare bad group": (lambda draw, count: np.where(draw.random(count) < 0.1, 0.1, 0.98), 0.892),
}


@pytest.mark.parametrize("count", [3, 9, 60])
@pytest.mark.parametrize("kind", RATES)
def test_groups_of_unequal_size_are_covered(kind, count):
    (rates, truth), draw, covered = RATES[kind], np.random.default_rng(0), []
    for _ in range(400):
        groups = np.arange(count).repeat(np.ceil(draw.lognormal(2.5, 1, count)).astype(int))
        low, high = mean_interval(draw.random(len(groups)) < rates(draw, count)[groups], groups)
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.94


@pytest.mark.parametrize(("sizes", "rates"), [((200, 10), (0.99, 0.5)), ((3,) * 30, (0.6,) * 30)])
def test_balanced_accuracy_is_covered(sizes, rates):
    labels, draw = np.arange(len(sizes)).repeat(sizes), np.random.default_rng(0)
    samples = draw.random((500, len(labels))) < np.array(rates)[labels]
    lows, highs = np.array([mean_interval(each, None, class_weights(labels)) for each in samples]).T
    assert np.mean((lows <= np.mean(rates)) & (np.mean(rates) <= highs)) >= 0.94
