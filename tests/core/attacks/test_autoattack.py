import sys

import pytest
import torch
from pyautoattack import AutoAttack
from torch import nn

from shiftproof.core import evaluate
from shiftproof.core.attacks import autoattack
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.model_wrapper import frozen_model
from shiftproof.core.networks.classifier import Blueprint, Classifier
from support.samples import Wrapped, boundary_distance, linear_problem

STANDARD = ["apgd-ce", "apgd-t", "fab-t", "square"]


@pytest.mark.parametrize(
    ("classes", "norm", "suite"),
    [
        (2, "linf", ["apgd-ce", "fab-t", "square"]),
        (3, "linf", ["apgd-ce", "apgd-dlr", "fab-t", "square"]),
        (5, "linf", STANDARD),
        (7, "linf", STANDARD),
        (12, "linf", STANDARD),
        (4, "l2", STANDARD),
    ],
)
@pytest.mark.usefixtures("brief_autoattack")
def test_any_number_of_classes_gets_its_exact_robustness(classes, norm, suite):
    model, images, labels = linear_problem(classes, count=100, side=6)
    exact = boundary_distance(model, images, labels, norm)
    epsilon = float(exact.sort().values[49:51].mean())
    report = evaluate(model, images, labels, epsilon=epsilon, norm=norm)
    assert torch.equal(report.robust["autoattack"], exact > epsilon)
    assert report.details["autoattack"]["suite"] == suite
    assert report.details["autoattack"]["variant"] == (classes < 4)
    assert report.warnings == []


def test_our_stages_are_the_librarys_standard_run():
    linear, images, _ = linear_problem(classes=10, count=40, side=6)
    # Ripples lead gradients astray, so that the later attacks have work to do.
    model = Wrapped(linear, lambda x: x + 0.004 * (x * 900).sin()).requires_grad_(False)
    labels = model(images).argmax(dim=1)
    suite = AutoAttack(model, eps=0.015, norm="Linf", seed=5)
    expected, answers = suite.run_standard_evaluation(images, labels)

    standing, found, broken = torch.arange(40), images.clone(), {}
    with frozen_model(model, 5) as subject:
        for stage in autoattack.stages(10):
            tried = stage.run(subject, images[standing], labels[standing], Threat(0.015, "linf"))
            right = subject.right(tried, labels[standing])
            found[standing[~right]], broken[stage.name] = tried[~right], standing[~right]
            standing = standing[right]
    assert standing.tolist() == (answers == labels).nonzero()[:, 0].tolist()
    assert len(standing) > 0
    assert len(broken["apgd-t"]) > 0
    assert len(broken["square"]) > 0
    found[broken["fab-t"]] = expected[broken["fab-t"]]  # ours are pushed a little further
    assert torch.equal(found, expected)


@pytest.mark.parametrize("mask", [lambda x: (x * 255).round() / 255, lambda x: x.detach()])
def test_masked_gradients_are_flagged_and_the_black_box_attack_wins(mask):
    model, images, labels = linear_problem(classes=4, count=30)
    settings = AttackSettings(("pgd", "autoattack"), 0.25, "linf")
    report = attack_examples(Wrapped(model, mask), images, labels, settings, 0)
    assert report.robust["autoattack"].sum() == 0 < report.robust["pgd"].sum()
    warnings = dict(warning.split(": ", 1) for warning in report.warnings)
    assert "100.0%" in warnings["zero_gradients"]
    assert "in autoattack, the black-box search alone broke" in warnings["black_box_wins"]
    assert "zero gradient" in warnings["autoattack"]


@pytest.mark.parametrize("sides", [(2, 64), (64, 2), (1, 7), (4, 4), (12, 12), (24, 24), (32, 24)])
@pytest.mark.usefixtures("brief_autoattack")
def test_l2_square_breaks_examples_of_any_height_and_width(sides):
    torch.manual_seed(0)
    images = 0.49 + 0.02 * torch.rand(20, 3, *sides)
    linear = nn.Linear(images[0].numel(), 4, bias=False)
    model = Wrapped(linear, lambda x: x.flatten(1) - 0.5)
    labels = model(images).argmax(dim=1)
    with frozen_model(model, 0) as subject:
        found = autoattack.stages(4)[-1].run(subject, images, labels, Threat(2, "l2"))
    assert (found - images).flatten(1).norm(dim=1).max() <= 2 + 1e-5
    assert (model(found).argmax(dim=1) != labels).all()


@pytest.mark.usefixtures("brief_autoattack")
def test_a_thin_image_gets_the_figure_of_the_same_pixels_in_another_shape():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(384, 4)), torch.rand(20, 3, 8, 16)
    labels = model(images).argmax(dim=1)
    thin, plain = (
        evaluate(model, each, labels, epsilon=0.15, norm="l2")
        for each in (images.view(20, 3, 2, 64), images)
    )
    assert 0 < thin.accuracy["autoattack"] < 1
    assert torch.equal(thin.robust["autoattack"], plain.robust["autoattack"])
    assert thin.details["autoattack"]["suite"] == STANDARD


def test_the_trace_function_survives():
    def tracer(frame, event, argument):
        return None

    before = sys.gettrace()
    model, images, labels = linear_problem(count=2)
    with frozen_model(model, 0) as subject:
        sys.settrace(tracer)
        try:
            autoattack.stages(2)[0].run(subject, images, labels, Threat(0.01, "linf"))
            assert sys.gettrace() is tracer
        finally:
            sys.settrace(before)


def test_inputs_that_are_not_images_are_refused():
    with pytest.raises(ValueError, match="N×C×H×W"):
        evaluate(nn.Identity(), torch.eye(2), torch.arange(2), epsilon=0.1)


@pytest.mark.usefixtures("brief_autoattack")
def test_a_channels_last_colour_network_goes_through_every_stage():
    torch.manual_seed(0)
    network, images = Classifier(Blueprint("small_cnn", 3, 8, 2)), torch.rand(3, 3, 8, 8)
    images = images.to(memory_format=torch.channels_last)
    report = evaluate(network, images, network(images).argmax(dim=1), epsilon=1e-5)
    assert report.accuracy["autoattack"] == 1
