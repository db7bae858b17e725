"""Images and labels in any usual container or layout, and the reports' balanced accuracy."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from shiftproof.core import certify, evaluate
from shiftproof.core.adapter.layout import channels_come_last
from shiftproof.core.errors import InputError
from support.plain import IMAGES, LABELS, assert_plain, attacked, both_calls, certified, net
from support.samples import Wrapped

PAIRS = TensorDataset(IMAGES, LABELS)
RECORDS = [{"pixel_values": image, "labels": label, "path": "a.png"} for image, label in PAIRS]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(IMAGES.numpy(), LABELS.tolist(), strict=True)


def read_only(array):
    array.setflags(write=False)
    return array


CONTAINERS = {
    "loader": (DataLoader(PAIRS, 16), None),
    "loader and labels": (DataLoader(PAIRS, 16), LABELS),
    "shuffling loader": (DataLoader(PAIRS, 16, shuffle=True, drop_last=True), None),
    "shuffling loader of images": (DataLoader(IMAGES, 16, shuffle=True), LABELS),
    "loader of dicts": (DataLoader(RECORDS, 7, shuffle=True), None),
    "loader with domains": (DataLoader(TensorDataset(IMAGES, LABELS, LABELS * 0), 1), None),
    "loader without batches": (DataLoader(PAIRS, None), None),
    "loader of a stream": (DataLoader(Stream(), 16), None),
    "dataset": (PAIRS, None),
    "dataset of images": (TensorDataset(IMAGES), LABELS),
    "dataset with N×1 labels": (TensorDataset(IMAGES, LABELS[:, None]), None),
    "stream": (Stream(), None),
    "list": (list(IMAGES), list(LABELS)),
    "list of batches": (list(DataLoader(PAIRS, 16)), None),
    "list of dicts": (RECORDS, None),
    "nested lists": (IMAGES.tolist(), LABELS.tolist()),
    "reversed view": (IMAGES.flip(1).numpy()[:, ::-1], LABELS.flip(0).numpy()[::-1]),
    "read-only array": (read_only(IMAGES.numpy().astype(">f4")), LABELS.numpy().astype(np.uint16)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.filterwarnings("error")
def test_each_container_gives_the_plain_figures_in_the_datasets_order(container):
    generator = torch.get_rng_state()
    assert_plain(net(), *CONTAINERS[container])
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_sampler_chooses_the_images_and_the_seed_fixes_their_order():
    loader = DataLoader(PAIRS, 4, sampler=SubsetRandomSampler(range(10)))
    first, again = (attacked(net(), loader, None, epsilon=0) for _ in range(2))
    assert first.accuracy["clean"] == 1
    assert torch.equal(first.adversarial, again.adversarial)
    assert sorted(first.adversarial.tolist()) == sorted(IMAGES[:10].tolist())


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, None, "have no labels"),
        (DataLoader(PAIRS, 16), LABELS.flip(0), "Leave labels out"),
        (DataLoader(IMAGES, 4, sampler=SubsetRandomSampler(range(40))), LABELS, "order"),
        ([IMAGES[0], IMAGES[1, :, :4]], [0, 1], "resizing them to one size"),
        ([(Image.new("RGB", (8, 8)), 0)], None, "to_tensor"),
        ([{"scan": IMAGES[0]}], [0], r"keys \['scan'\]"),
        (["a.png"], [0], "torch.stack"),
        ("images/", [0], "cannot be a str"),
        (None, [0], "torch.stack"),
        ([], [], "one or more"),
        (DataLoader(TensorDataset(IMAGES - 0.5, LABELS), 16), None, "before normalisation"),
        (IMAGES, ["cat"] * 40, "Replace each name"),
        (IMAGES, nn.functional.one_hot(LABELS), "40 class numbers"),
    ],
)
@both_calls
def test_images_and_labels_that_cannot_be_used_name_the_cure(call, images, labels, message):
    with pytest.raises(InputError, match=message):
        call(net(), images, labels)


def test_labels_may_come_from_a_generator():
    assert attacked(net(), labels=(int(label) for label in LABELS)).accuracy["pgd"] == 0.45


def test_radii_may_be_an_array_and_attacks_must_be_names():
    assert certified(net(), radii=np.array([0, 0.1])).accuracy == {0: 0.9, 0.1: 0.6}
    assert certified(net(), radii=torch.tensor(0)).accuracy.keys() == {0}
    with pytest.raises(InputError, match="fgsm, pgd"):
        attacked(net(), attacks=None)


@pytest.mark.parametrize(
    ("smoothing", "sigma", "radius", "share"),
    [("rotation", 1, 0.5, 0), ("translation", 0.2, 0.1, 1), ("scaling", 0.5, 0.2, 1)],
)
def test_a_deformation_warps_height_and_width_when_channels_come_last(
    smoothing, sigma, radius, share
):
    images, labels = 0.2 * IMAGES[:20], torch.arange(20) % 2
    images[::2, :, :4] += 0.6
    images[1::2, :, 4:] += 0.6
    halves = Wrapped(nn.AdaptiveAvgPool2d((2, 1)), after=lambda z: z.mean(dim=(1, 3)))
    permuting = Wrapped(halves, lambda x: x.permute(0, 3, 1, 2))
    options = {"smoothing": smoothing, "sigma": sigma, "radii": radius, "samples": 300}
    last = certify(permuting, images.permute(0, 2, 3, 1), labels, **options)
    assert torch.equal(last.radius, certify(halves, images, labels, **options).radius)
    assert last.accuracy[radius] == share


def test_attacks_and_pixel_smoothing_take_channels_last_as_they_come():
    model, images = Wrapped(net(), lambda x: x.permute(0, 3, 1, 2)), IMAGES.permute(0, 2, 3, 1)
    report = attacked(model, images)
    assert (report.accuracy["pgd"], report.adversarial.shape) == (0.45, images.shape)
    assert certified(model, images).accuracy == pytest.approx({0: 0.9, 0.1: 0.6}, abs=0.08)


@pytest.mark.parametrize(
    ("shape", "first_convolution", "last"),
    [
        ((3, 32, 32), None, False),
        ((3, 64, 2), None, False),
        ((13, 64, 64), None, False),
        ((200, 9, 9), None, False),
        ((8, 8, 3), 8, False),
        ((3, 32, 32), 32, False),
        ((3, 16, 32), 32, False),
        ((13, 64, 64), 64, False),
        ((28, 28, 1), None, True),
        ((48, 64, 4), None, True),
        ((64, 64, 13), 13, True),
        ((4, 4, 3), 3, True),
    ],
)
def test_the_layout_follows_from_the_shape_and_the_first_convolution(
    shape, first_convolution, last
):
    weights = [torch.ones(16, first_convolution, 3, 3)] if first_convolution else []
    assert channels_come_last((5, *shape), weights) == last


@pytest.mark.parametrize("shape", [(64, 64, 13), (9, 9, 200), (4, 4, 3)])
def test_a_layout_that_is_in_doubt_is_refused_for_a_deformation(shape):
    model = Wrapped(nn.Flatten(), after=lambda z: z[:, :2])
    with pytest.raises(InputError, match=r"channels seem to come last.*permute\(0, 3, 1, 2\)"):
        certify(model, torch.zeros(1, *shape), [0], smoothing="rotation", sigma=0.1, samples=50)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_balanced_accuracy_is_scikit_learns():
    labels = LABELS.masked_fill(LABELS == 1, 3)  # a class is absent, and the others are uneven
    attack, certificate = attacked(net(), labels=labels), certified(net(), labels=labels)
    certified_at = {radius: certificate.radius >= radius for radius in certificate.accuracy}
    for report, outcomes in ((attack, attack.robust), (certificate, certified_at)):
        assert report.balanced == {
            key: pytest.approx(balanced_accuracy_score(labels, labels.where(right, -1)))
            for key, right in outcomes.items()
        }
        assert report.balanced != pytest.approx(report.accuracy, abs=0.01)


@pytest.mark.parametrize("images", [IMAGES.to_sparse(), IMAGES.to("meta")], ids=["sparse", "meta"])
def test_a_tensor_that_holds_no_pixels_is_refused(images):
    with pytest.raises(InputError, match="dense tensor"):
        evaluate(net(), images, LABELS, epsilon=0.1)
