from functools import partial
from statistics import NormalDist

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shiftproof import core
from shiftproof.core.analysis.intervals import interval
from shiftproof.core.analysis.metrics import certificate_metrics
from shiftproof.core.catalogue.configs import CertificateSettings
from shiftproof.core.catalogue.smoothings import ABSTAIN
from shiftproof.core.certification.fixed import certify_fixed
from support.samples import Wrapped, at_distance, boundary_distance, linear_problem

certify = partial(core.certify, method="fixed")


@pytest.mark.parametrize(
    ("count", "samples", "bound", "prediction"),
    [
        (100_000, 100_000, 0.999931, 1),
        (1000, 1000, 0.993116, 1),
        (900, 1000, 0.867464, 1),
        (540, 1000, 0.490656, ABSTAIN),
        (0, 1000, 0, ABSTAIN),
    ],
)
def test_the_bound_rests_on_fresh_draws_alone(count, samples, bound, prediction):
    tallies = {100: [10, 90], samples: [samples - count, count]}
    verdict = certify_fixed(lambda draws: torch.tensor(tallies.pop(draws)), samples, 0.001)
    assert verdict == (prediction, pytest.approx(bound, abs=1e-6), samples + 100, 1)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_intervals_are_scipys_exact_ones(trials, share):
    successes = round(share * trials)
    expected = stats.binomtest(successes, trials).proportion_ci(0.95, "exact")
    assert interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-9)


def test_radii_come_close_to_the_true_distance_from_below():
    model, images, labels = linear_problem(count=30)
    exact = boundary_distance(model, images, labels, "l2")
    report = certify(model, images, labels, sigma=0.25, samples=20_000, radii=[0.1, 0])
    assert (report.radius <= exact).all()
    # Near the boundary, the first 100 draws may pick the other class, and the answer is to abstain.
    assert (report.radius[exact > 0.1] > exact[exact > 0.1] - 0.02).all()
    assert report.accuracy[0.1] == int((report.radius >= 0.1).sum()) / 30
    assert report.samples.tolist() == [20_100] * 30


def test_certificates_overreach_as_often_as_alpha_allows_and_no_more():
    sigma, distance, samples, trials = 0.25, 0.2, 400, 3000
    report = certify(*at_distance(distance, trials), sigma=sigma, samples=samples, alpha=0.05)
    chance = NormalDist().cdf(distance / sigma)
    votes = stats.binom(samples, chance)
    rate = votes.sf(votes.isf(0.05))  # the exact share of overreaching votes, just under 5 %
    low, high = stats.binom(trials, rate).interval(0.999)
    assert 0.035 < rate <= 0.05
    assert low <= int((report.radius > distance).sum()) <= high


def test_abstaining_and_being_wrong_are_told_apart():
    undecided = certify(*at_distance(0, 5), sigma=0.25, samples=1000)
    wrong = certify(*at_distance(-0.4, 5), sigma=0.25, samples=1000)
    assert (undecided.abstained.all(), wrong.abstained.any()) == (True, False)
    for report in (undecided, wrong):
        assert (report.radius < 0).all()
        assert report.accuracy[0] == 0


def test_noise_has_the_asked_spread_and_is_not_clipped():
    seen = []
    model, images, labels = at_distance(0.5, 1)
    certify(
        Wrapped(model, lambda x: seen.append(x) or x), images, labels, sigma=0.5, samples=20_000
    )
    noisy = torch.cat([batch for batch in seen if len(batch) >= 100]).flatten()
    assert len(noisy) == 20_100
    assert stats.kstest(noisy, stats.norm(1, 0.5).cdf).pvalue > 0.001


def test_the_seed_fixes_the_radii():
    first, again, other = (
        certify(*linear_problem(count=8), sigma=0.1, samples=500, seed=seed) for seed in (1, 1, 2)
    )
    assert torch.equal(first.radius, again.radius)
    assert not torch.equal(first.radius, other.radius)


def test_default_radii_stop_at_the_ceiling():
    report = certify(*at_distance(0.5, 1), sigma=0.05, samples=1000)
    assert float(report.radius[0]) == pytest.approx(0.05 * 2.4633, abs=1e-5)
    assert report.accuracy == {0: 1, 0.025: 1, 0.05: 1, 0.075: 1, 0.1: 1}


def test_a_model_that_noise_defeats_is_flagged():
    model, images, labels = at_distance(0.3, 4)
    brittle = Wrapped(model, lambda x: torch.where((x - 0.8).abs() < 0.01, x, 0))
    assert (
        certify(brittle, images, labels, sigma=0.5, samples=200).warnings[0].startswith("noise_mis")
    )
    assert certify(model, images, labels, sigma=0.5, samples=200).warnings == []


def test_nan_under_noise_is_no_vote_for_class_zero():
    model, images, labels = at_distance(0.3, 1)
    with pytest.raises(ValueError, match="NaN"):
        certify(Wrapped(model, torch.sqrt), images, labels, sigma=0.5, samples=1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 5}, "can certify no radius"),
        ({"radii": [1.0]}, "largest that can be certified is 0.9528"),
        ({"radii": [-1]}, "below 0"),
        ({"sigma": 64}, "pixels from 0 to 1"),
        ({"sigma": 0}, "above 0"),
        ({"alpha": 5}, "alpha: .*out of range"),
        ({"method": "guess"}, "fixed"),
        ({"smoothing": "blur"}, "pixel"),
    ],
)
def test_bad_arguments_name_the_cure(options, message):
    with pytest.raises(ValueError, match=message):
        certify(*at_distance(0.1, 1), **{"sigma": 0.25} | options)


def test_figures_count_all_examples():
    radius = torch.tensor([0.6, 0.25, 0.05, -1, -1], dtype=torch.float64)
    outcomes = {
        "radius": radius,
        "prediction": torch.tensor([0, 0, 1, ABSTAIN, 0]),
        "samples": torch.full([5], 1100),
        "label": torch.tensor([0, 0, 1, 1, 1]),
    }
    settings = CertificateSettings(0.25, "pixel", 1000, 0.001, (0, 0.25, 0.5), "fixed")
    figures = certificate_metrics(outcomes, settings)
    assert [(figure.metric, figure.radius, figure.value) for figure in figures] == [
        ("certified", 0, 0.6),
        ("certified", 0.25, 0.4),
        ("certified", 0.5, 0.2),
        ("abstained", None, 0.2),
        ("acr", None, pytest.approx(0.18)),
    ]
    assert all(figure.ci_low < figure.value < figure.ci_high for figure in figures)


def test_the_largest_radius_that_is_offered_is_accepted():
    assert certify(*at_distance(0.5, 1), sigma=0.25, radii=0.9528).accuracy == {0.9528: 0}
