"""The batched augmentation, against torchvision's."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional

from shiftproof.core.datasets.augmentation import augment, draw

WHOLE = torch.eye(2, 3)


@settings(max_examples=15)
@given(st.integers(0, 2**31))
def test_colours_change_as_torchvision_changes_them(seed):
    images = torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    images[:, :, 0], images[:, :, 1], images[:, 1, 2] = 0, 1, images[:, 0, 2]
    draws = draw(6, seed)._replace(views=WHOLE.expand(6, 2, 3))
    changes = [
        lambda image, amount: functional.adjust_brightness(image, 1 + amount),
        lambda image, amount: functional.adjust_contrast(image, 1 + amount),
        lambda image, amount: functional.adjust_saturation(image, 1 + amount),
        functional.adjust_hue,
    ]
    for found, image, _, amounts, order, grey in zip(
        augment(images, draws), images, *draws, strict=True
    ):
        expected = image
        for kind in order:
            expected = changes[kind](expected, float(amounts[kind]))
        expected = functional.rgb_to_grayscale(expected, 3) if grey else expected
        assert_close(found, expected, atol=1e-4, rtol=0)
        assert 0 <= found.min() <= found.max() <= 1


def test_a_view_is_a_resized_crop_and_a_flip():
    image, plain = torch.rand(1, 3, 20, 20), draw(1, 0)
    # Columns 4 to 19 and rows 1 to 18, mirrored.
    view = torch.tensor([[[-0.8, 0, 0.2], [0, 0.9, 0]]])
    draws = plain._replace(views=view, amounts=0 * plain.amounts, grey=torch.tensor([False]))
    expected = functional.resized_crop(image, 1, 4, 18, 16, [20, 20]).flip(3)
    # At the rim, torchvision cannot see past the crop.
    assert_close(augment(image, draws)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])


def test_the_draws_follow_the_published_distributions():
    torch.manual_seed(0)
    draws, side = draw(2000, 0), 1000
    blank = torch.empty(1, side, side)
    boxes = [RandomResizedCrop.get_params(blank, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    sides = draws.views.diagonal(dim1=1, dim2=2).abs()
    corners = (draws.views[:, :, 2] + 1 - sides) / 2
    found = torch.cat([corners.flip(1), sides.flip(1)], dim=1)
    for mine, theirs in zip(found.T, torch.tensor(boxes).T / side, strict=True):
        assert ks_2samp(mine, theirs).pvalue > 0.001
    assert (draws.views[:, 0, 0] < 0).float().mean() == pytest.approx(0.5, abs=0.04)
    assert draws.grey.float().mean() == pytest.approx(0.1, abs=0.02)
    assert len(draws.order.unique(dim=0)) == 24
    assert draws.amounts.aminmax() == pytest.approx((-0.3, 0.3), abs=0.005)


def test_only_the_chosen_changes_are_made():
    images = torch.rand(200, 3, 8, 8, generator=torch.Generator().manual_seed(0)) / 2

    def changed(*chosen):
        return augment(images, draw(len(images), 0, chosen))

    def unchanged(found, expected=images):
        return (found - expected).abs().amax(dim=(1, 2, 3)) < 1e-5

    assert unchanged(changed()).all()
    flipped = unchanged(changed("flip"), images.flip(3))
    assert torch.equal(flipped, ~unchanged(changed("flip")))
    assert 80 < flipped.sum() < 120
    factors = changed("brightness").sum(dim=(1, 2, 3), keepdim=True) / images.sum(
        dim=(1, 2, 3), keepdim=True
    )
    assert unchanged(changed("brightness"), images * factors).all()
    assert factors.std() > 0.1
