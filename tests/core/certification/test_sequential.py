"""`sequential` and the deformations: soundness where the true radius has a closed form."""

import csv
import math
from statistics import NormalDist, fmean, geometric_mean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from torch import nn

from shiftproof.core import certify
from shiftproof.core.catalogue.configs import CertificateSettings
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.certification.noise import make_noise
from shiftproof.core.certification.sequential import Sequential
from support.samples import Wrapped, at_distance

PIXEL = SMOOTHINGS["pixel"]


def sequential(samples, alpha, radii=None):
    radii = PIXEL.radii(radii, 1, samples, alpha)
    return Sequential(CertificateSettings(1, "pixel", samples, alpha, radii, "sequential"))


def allowed(trials, alpha=0.05):
    """The most errors that a rate of α makes plausible."""
    return stats.binom(trials, alpha).isf(0.001)


@given(st.integers(20, 10**8), st.floats(1e-6, 0.5), st.floats(0, 1))
def test_the_looks_spend_alpha_exactly_and_reach_whatever_fixed_reaches(samples, alpha, share):
    radius = share * 0.999999 * PIXEL.ceiling(1, samples, alpha)
    method = sequential(samples, alpha, [radius])
    sizes, alphas = zip(*method.looks, strict=True)
    assert list(sizes) == sorted(set(sizes))
    assert (sizes[-1], sum(alphas)) == (samples, pytest.approx(alpha, rel=1e-12))
    assert min(alphas) >= 0
    assert PIXEL.reach(method(lambda count: torch.tensor([count, 0]), 0).bound) >= radius


@pytest.mark.parametrize("reach", [0, 1, 2])
def test_the_exact_chance_of_an_error_over_all_looks_is_within_alpha(reach):
    # The distribution of the votes is carried from look to look, as if nothing were given up.
    chance, standing, drawn = NormalDist().cdf(reach), np.ones(1), 0
    for samples, alpha in sequential(3000, 0.05).looks:
        fresh = stats.binom(samples - drawn, chance).pmf(np.arange(samples - drawn + 1))
        standing, drawn = np.convolve(standing, fresh), samples
        standing[stats.binom(drawn, chance).sf(np.arange(drawn + 1) - 1) <= alpha] = 0
    assert 0.015 < 1 - standing.sum() <= 0.05


@pytest.mark.parametrize("radius", [0, 0.125, 0.375])
def test_certificates_just_past_the_true_radius_are_rarer_than_alpha(radius):
    trials = 2000
    report = certify(*at_distance(radius - 1e-6, trials), sigma=0.25, samples=300, alpha=0.05)
    assert 0 < int((report.radius >= radius).sum()) <= allowed(trials)


def test_it_stops_early_on_the_sure_and_the_hopeless():
    options = {"sigma": 0.1, "radii": [0.1]}
    sure, wrong, torn, near = (
        certify(*at_distance(distance, 5), **options) for distance in (0.5, -0.4, 0, 0.106)
    )
    assert [each.accuracy[0.1] for each in (sure, wrong, torn, near)] == [1, 0, 0, 1]
    assert max(int(each.samples.max()) for each in (sure, wrong, torn)) < 200
    assert near.samples.min() > 1000
    assert (torn.abstained, sure.warnings) == (None, [])


def test_real_probabilities_cost_a_fifteenth_and_lose_under_half_a_point(real_data):
    with (real_data / "smoothing-logs/imagenet.csv").open() as file:
        rows = [(row["sigma"], float(row["p_label"])) for row in csv.DictReader(file)]
    generator = np.random.default_rng(0)
    for radii, saving in (([0, 0.5, 1, 1.5, 2, 2.5, 3], 15), ([1], 100)):
        method, savings, losses = sequential(100_000, 0.001, radii), [], []
        needed = stats.norm.cdf(radii)[:, None]
        for sigma in ("0.25", "0.50", "1.00"):
            chances = np.array([p for name, p in rows if name == sigma] * 3)
            verdicts = [
                method(lambda n, p=p: torch.tensor(generator.multinomial(n, [p, 1 - p])), 0)
                for p in chances
            ]
            fixed = stats.binom.sf(stats.binom.isf(0.001, 100_000, needed), 100_000, chances)
            found = np.array([verdict.bound for verdict in verdicts]) >= needed
            losses.append(fixed.mean(axis=1) - found.mean(axis=1))
            savings.append(100_100 / fmean(verdict.samples for verdict in verdicts))
        assert geometric_mean(savings) > saving
        assert np.mean(losses, axis=0).max() < 0.005


def warped(kind, images, parameters):
    noise = make_noise(kind, 0.5)
    object.__setattr__(noise, "parameters", lambda *_: torch.tensor(parameters).to(images))
    return noise.draw(images)(images)


@pytest.mark.parametrize(
    ("kind", "parameter", "matrix", "shift"),
    [
        ("rotation", 0.0, np.eye(2), 0),
        ("rotation", 0.5, [[math.cos(0.5), math.sin(0.5)], [-math.sin(0.5), math.cos(0.5)]], 0),
        ("scaling", 0.3, 1.3 * np.eye(2), 0),
        ("translation", [0.25, -0.1], np.eye(2), np.array([-0.1 * 6, 0.25 * 8])),
    ],
)
def test_a_warp_is_scipys_about_the_centre_with_black_outside(kind, parameter, matrix, shift):
    image = torch.rand(1, 1, 12, 16, dtype=torch.float64)
    centre = np.array([5.5, 7.5])
    offset = centre - np.array(matrix) @ centre + shift
    expected = ndimage.affine_transform(image[0, 0], matrix, offset, order=1, mode="grid-constant")
    np.testing.assert_allclose(warped(kind, image, [parameter])[0, 0], expected, atol=1e-6)


class Reader(nn.Module):
    """Reads a warp's parameter off an image of coordinates, and says 0 if it is below a limit."""

    def __init__(self, kind, limit):
        super().__init__()
        self.kind, self.limit = kind, limit

    def forward(self, images):
        across, down = (2 * images[:, channel, 3:5, 3:5] - 1 for channel in (0, 1))
        cos, sin = (4 * (each[:, 0, 1] - each[:, 0, 0]) for each in (across, down))
        read = {"rotation": sin.atan2(cos), "scaling": cos - 1, "translation": across.mean((1, 2))}
        return torch.stack([self.limit - read[self.kind], read[self.kind] - self.limit], dim=1)


@pytest.mark.parametrize("method", ["sequential", "fixed"])
@pytest.mark.parametrize(
    ("kind", "sigma", "limit"),
    [("rotation", 0.5, 0.9), ("scaling", 0.4, 0.2), ("translation", 0.1, 0.1)],
)
def test_a_deformations_certificate_nears_the_true_radius_and_seldom_passes_it(
    kind, sigma, limit, method
):
    # The noise is symmetric, so the smoothed classifier changes its answer exactly at the limit.
    ramp = ((torch.arange(8) + 0.5) / 8).expand(8, 8)
    trials = 2000
    images, labels = torch.stack([ramp, ramp.T]).expand(trials, 2, 8, 8), [0] * trials
    options = {"sigma": sigma, "smoothing": kind, "alpha": 0.05, "method": method}
    model = Reader(kind, limit)
    radius = certify(model, images, labels, radii=[limit], samples=80, **options).radius
    assert 0 < int((radius > limit).sum()) <= allowed(trials)
    close = certify(model, images[:3], labels[:3], radii=[0.9 * limit], samples=20_000, **options)
    assert close.accuracy[0.9 * limit] == 1


@pytest.mark.parametrize(
    ("kind", "sigma", "largest"),
    [("rotation", 0.5, 0.45 * math.pi), ("scaling", 0.5, 0.45), ("translation", 0.5, 1.5)],
)
def test_default_radii_follow_the_noise(kind, sigma, largest):
    radii = SMOOTHINGS[kind].radii(None, sigma, 100_000, 0.001)
    assert radii == pytest.approx(np.linspace(0, largest, 7))


def test_a_deformation_refuses_what_it_cannot_warp():
    model, images, labels = at_distance(0.1, 1)
    with pytest.raises(ValueError, match="N×C×H×W"):
        certify(Wrapped(model), images[:, 0, 0], labels, sigma=0.1, smoothing="rotation")
    with pytest.raises(ValueError, match="share of 180°"):
        certify(model, images, labels, sigma=30, smoothing="rotation")
