"""The distances against closed forms and other libraries."""

import hashlib
import io
from functools import reduce
from operator import add

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from shiftproof.core.analysis.correlation import pearson, spearman
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.distances import d_avg
from shiftproof.core.datasets.base import Split
from shiftproof.core.datasets.digits import InMemoryDomain
from shiftproof.core.distances import inception
from shiftproof.core.distances.discrepancy import discrepancy
from shiftproof.core.distances.features import Channels, Pool, moments_of
from shiftproof.core.distances.frechet import Moments, frechet_distance
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.progress import no_progress


def fid(first, second):
    return frechet_distance(*(Moments.of(torch.as_tensor(each)) for each in (first, second)))


def with_moments(generator, count, mean, factor):
    """A sample whose own mean is `mean`, and whose own covariance is factorᵀ·factor."""
    noise = generator.normal(size=(count, len(mean)))
    basis, _ = np.linalg.qr(noise - noise.mean(axis=0))
    return mean + np.sqrt(count - 1) * basis @ factor


@given(seed=st.integers(0, 1000), width=st.integers(1, 12))
def test_fid_is_its_closed_form_for_gaussians_with_the_same_axes(seed, width):
    generator = np.random.default_rng(seed)
    means, spreads = generator.normal(size=(2, width)), generator.uniform(0.1, 3, (2, width))
    axes, _ = np.linalg.qr(generator.normal(size=(width, width)))
    first = with_moments(generator, 40, means[0], spreads[0, :, None] * axes)
    second = with_moments(generator, 70, means[1], spreads[1, :, None] * axes)
    expected = np.sum((means[0] - means[1]) ** 2) + np.sum((spreads[0] - spreads[1]) ** 2)
    assert fid(first, second) == pytest.approx(expected, abs=1e-9)


@given(seed=st.integers(0, 1000), width=st.integers(2, 12))
def test_fid_agrees_with_scipys_matrix_root(seed, width):
    generator = np.random.default_rng(seed)
    first, second = (
        generator.normal(size=(count, width)) @ generator.normal(size=(width, width)) + count / 50
        for count in (50, 80)
    )
    one, other = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
    expected += np.trace(one + other - 2 * scipy.linalg.sqrtm(one @ other).real)
    assert fid(first, second) == pytest.approx(expected, rel=1e-6)


def test_fid_holds_where_there_are_fewer_images_than_features():
    generator = np.random.default_rng(0)
    features, shift = generator.normal(size=(10, 64)), generator.normal(size=64)
    assert 0 <= fid(features, features) < 1e-4
    assert fid(features, features + shift) == pytest.approx(shift @ shift, abs=1e-4)


def test_moments_pool_as_their_features_would():
    features = 1000 + torch.randn(1100, 3, generator=torch.Generator().manual_seed(0))
    parts = reduce(add, map(Moments.of, features.split([1, 99, 1000])))
    shares = []
    for pooled in (parts, moments_of(nn.Identity(), features, shares.append)):
        assert pooled.count == 1100
        np.testing.assert_allclose(pooled.mean, features.double().mean(dim=0), rtol=1e-12)
        np.testing.assert_allclose(pooled.covariance, np.cov(features.numpy().T), atol=1e-9)
    assert shares == sorted(shares)
    assert (len(shares), shares[-1]) == (138, 1)


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(ShiftproofError, match="finite"):
        moments_of(nn.Identity(), torch.full((4, 2), torch.nan), no_progress)


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("rotated_mnist", [45, 33, 27, 27, 33, 45]),
        ("rotated_digits", [45, 33, 27, 27, 33, 45]),
        ("colored_mnist", [0.95, 0.8, 1.75]),
    ],
)
def test_d_avg_is_as_published(dataset, expected):
    assert [d_avg(dataset, name) for name in DATASETS[dataset].domains] == expected


def dots(greys, count=40):
    """One-pixel images: class 0 has the first grey, and class 1 the second."""
    labels = np.arange(count, dtype=np.uint8) % 2
    pixels = np.array(greys, np.uint8)[labels].reshape(-1, 1, 1, 1)
    return Split(InMemoryDomain("dots", pixels, labels), torch.arange(count))


def test_a_pool_keeps_each_image_with_its_label():
    pool = Pool.shuffled([dots([0, 1], 5), dots([2, 3], 8), dots([4, 5], 3)], seed=0).part(2, 12)
    greys = (255 * pool[torch.arange(12)]).round().long().flatten()
    assert torch.equal(greys % 2, pool.labels)
    assert set((greys // 2).tolist()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("target", "epsilon", "expected"),
    [
        ([25, 230], 0.2, 0),  # the same domain
        ([230, 25], 0.0, 1),  # swapped labels
        ([115, 140], 0.0, 0.5),  # no threshold can be wrong on both classes of only one side
        ([115, 140], 0.2, 1),  # but only the target's margin is within the attack's reach
    ],
)
def test_the_discrepancy_stays_within_its_known_supremum(target, epsilon, expected):
    # Unshuffled, so that each half holds the two classes equally.
    sides = (Pool([dots(greys)], torch.arange(40)) for greys in ([25, 230], target))
    found = discrepancy(nn.Flatten(), *sides, (epsilon, "linf"), 0, no_progress)
    assert (found.fitted, found.attacked) == (20, 20)
    assert found.value == expected if expected in (0, 1) else found.value <= expected


def test_missing_colours_are_filled_in():
    assert Channels(3)(torch.ones(1, 1, 1, 1)).flatten().tolist() == [1, 1, 1]
    assert Channels(3)(torch.ones(1, 2, 1, 1)).flatten().tolist() == [1, 1, 0]


def test_inception_takes_only_the_file_with_the_known_hash(tmp_path, monkeypatch):
    with pytest.raises(ShiftproofError, match=r"cannot be read.*Download https://github\.com/"):
        inception.read_weights(tmp_path)
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/pt_inception-2015-12-05-6726825d.pth").write_bytes(b"<html>")
    with pytest.raises(ShiftproofError, match=r"damaged or is another file.*not 6726825d"):
        inception.read_weights(tmp_path)
    monkeypatch.setattr(inception, "HASH_PREFIX", hashlib.sha256(b"<html>").hexdigest()[:8])
    assert inception.read_weights(tmp_path) == b"<html>"


@torch.no_grad()
def test_inception_pools_as_tensorflows_graph_does():
    from torchvision.models import Inception3

    file = io.BytesIO()
    torch.save(Inception3(1008, aux_logits=False, init_weights=False).state_dict(), file)
    network = inception.build(file.getvalue())
    first, pooled = [], {}
    network[-1].Conv2d_1a_3x3.register_forward_pre_hook(lambda _, given: first.extend(given))
    assert network(torch.zeros(1, 3, 8, 8)).shape == (1, 2048)
    assert torch.equal(first[0], torch.full((1, 3, 299, 299), -1.0))

    for name, block in network[-1].named_children():
        if hasattr(block, "branch_pool"):
            conv = block.branch_pool.conv
            conv.register_forward_pre_hook(lambda _, given, at=name: pooled.update({at: given[0]}))
            block(torch.arange(4.0).view(2, 2).expand(1, conv.in_channels, 2, 2))
    # Each window holds all of 0, 1, 2 and 3. With its padding counted, their mean would be 2/3.
    found = {name: each.unique().tolist() for name, each in pooled.items()}
    assert found.pop("Mixed_7c") == [3]
    assert list(found.values()) == [[1.5]] * 8


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-3, 3)), max_size=7))
def test_correlations_agree_with_scipy_where_they_are_defined(points):
    first, second = [x for x, _ in points], [y / 7 for _, y in points]
    if len(points) < 3 or 1 in (len(set(first)), len(set(second))):
        assert pearson(first, second) is spearman(first, second) is None
    else:
        assert pearson(first, second) == pytest.approx(scipy.stats.pearsonr(first, second)[0])
        assert spearman(first, second) == pytest.approx(scipy.stats.spearmanr(first, second)[0])


def test_rounding_error_is_no_variation():
    assert pearson([1, 2, 3], [0.3, 0.1 + 0.2, 0.3]) is None
