"""The faster layers, against torch's own."""

import copy
import logging
import time
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import conv2d
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.core.speed import autotune, winograd
from shiftproof.core.speed.conv_fusion import frozen_weights, fused_convolutions
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.step import TrainingStep
from support.samples import choosing, planned, quick_spec

CPU = torch.device("cpu")


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def tiled(images, weight, bias, side):
    return winograd.convolve(images, weight, bias, winograd.spread(weight, side))


@settings(max_examples=25)
@given(st.integers(4, 7), st.integers(1, 30), st.integers(1, 30), st.integers(1, 9), st.booleans())
def test_winograd_and_its_gradients_are_the_convolutions(side, height, width, count, biased):
    torch.manual_seed(0)
    shapes = [(count, 3, height, width), (2, 3, 3, 3), (2,)][: 2 + biased]
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    found, expected = tiled(*[*given, None][:3], side), conv2d(*given, padding=1)
    assert_close(found, expected)
    slopes = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(each, given, slopes) for each in (found, expected)))


def test_winograd_has_a_second_derivative():
    shapes = [(1, 2, 3, 5), (2, 2, 3, 3), (2,)]
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(lambda *parts: tiled(*parts, 4), given, fast_mode=True)


def test_winograd_rounds_less_than_tf32_does():
    torch.manual_seed(0)
    images, weight = torch.randn(2, 128, 14, 14), torch.randn(128, 128, 3, 3)
    exact = conv2d(images.double(), weight.double(), padding=1)
    # float16 has as many digits as TF32.
    in_tf32 = conv2d(images.half().double(), weight.half().double(), padding=1)
    assert error(tiled(images, weight, None, 7), exact) < error(in_tf32, exact) / 3


def frozen_resnet():
    network = Classifier(Blueprint("resnet18", 3, 28, 3, "a1_in1k", download=False))
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.data.uniform_(0.5, 1)
    return network


NETWORKS = {
    "mnist_cnn": lambda: Classifier(Blueprint("mnist_cnn", 3, 28, 3)),
    "frozen statistics": frozen_resnet,
    "live statistics": lambda: Classifier(Blueprint("resnet18", 3, 28, 3)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_streamlined_network_has_the_same_gradients_and_is_given_back(name, monkeypatch):
    monkeypatch.setattr(winograd, "_MIN_ROWS", 1)
    torch.manual_seed(0)
    plain, images = NETWORKS[name]().double(), torch.rand(3, 3, 28, 28, dtype=torch.float64)
    network = copy.deepcopy(plain)

    def outcome(model):
        with frozen_weights(model):
            given = images.clone().requires_grad_()
            (slopes,) = torch.autograd.grad(model(given).square().sum(), given)
        model.train()(images).square().sum().backward()
        return [slopes, *(each.grad for each in model.parameters()), *model.buffers()]

    with fused_convolutions(network, images), torch.profiler.profile() as profile:
        found = outcome(network)
    used = {event.key for event in profile.key_averages()}
    assert "_ConvolutionBackward" in used
    assert ("aten::batch_norm" in used) == (name == "live statistics")
    assert_close(found, outcome(plain), rtol=1e-6, atol=1e-7)
    assert not any("forward" in vars(module) for module in network.modules())
    assert all(each.is_contiguous() for each in network.parameters())


def test_an_attack_meets_the_weights_of_its_own_step():
    layer, images = nn.Conv2d(64, 64, 3, padding=1), torch.rand(48, 64, 7, 7)
    with fused_convolutions(layer, images):
        for _ in range(2):
            with frozen_weights(layer):
                assert error(layer(images), conv2d(images, layer.weight, layer.bias, 1, 1)) < 1e-3
            layer.weight.data.neg_()


class Forked(nn.Module):
    """The convolution's output is used beside its BatchNorm, so folding the two would be wrong."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4).eval()
        self.norm.running_mean += 1

    def forward(self, images):
        found = self.layer(images)
        return self.norm(found) + found


class Viewed(Forked):
    def forward(self, images):
        return self.layer(images).view(len(images), -1)


@pytest.mark.parametrize("kind", [Forked, Viewed])
def test_a_network_that_would_change_is_left_alone(kind):
    network, images = kind(), torch.rand(2, 3, 8, 8)
    expected = network(images)
    with fused_convolutions(network, images):
        assert torch.equal(network(images), expected)


@pytest.fixture(scope="module")
def trainer_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unused")

    def make(steps=5, side=8, **changes):
        digits = open_dataset(
            "rotated_digits", "30", root=folder, cache=folder, seed=0, image_size=side
        )
        recipe = planned(quick_spec(**changes)).runs[-1].model
        recipe = replace(recipe, image_size=side, steps=steps, batch_size=2)
        return TrainingStep(recipe, TrainingSplits.of(recipe, digits), CPU)

    return make


class Waits(TorchDispatchMode):
    """The operations whose answer, or its size, the host must wait for."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, given=(), named=None):
        sized_by_data = torch.Tag.dynamic_output_shape in operation.tags
        if operation is torch.ops.aten.index.Tensor:
            sized_by_data = any(at is not None and at.dtype == torch.bool for at in given[1])
        if sized_by_data or torch.Tag.data_dependent_output in operation.tags:
            self.found.add(str(operation))
        return operation(*given, **(named or {}))


# On a CPU alone, torch checks one_hot's labels and quantile's shares by reading them.
@pytest.mark.parametrize("name", sorted(set(ALGORITHMS.names) - {"mixup", "rsc"}))
def test_no_step_reads_a_value_back(trainer_of, name):
    trainer = trainer_of(**choosing(name))
    with trainer.tuned():
        algorithm, examples = trainer.new_algorithm(), trainer.steps[0]
        with Waits() as waits:
            for number in range(2):
                trainer.step(algorithm, number, *examples)
    assert waits.found == set()


class Convolved(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, operation, types, given=(), named=None):
        if operation is torch.ops.aten.convolution.default:
            self.types.add(given[0].dtype)
        return operation(*given, **(named or {}))


@pytest.mark.parametrize("name", sorted(ALGORITHMS.names))
def test_bfloat16_is_used_when_asked_for_and_only_in_steps(trainer_of, name):
    losses = {}
    for precision in ("float32", "bfloat16"):
        trainer = trainer_of(**choosing(name), train={"precision": precision})
        with trainer.tuned():
            algorithm, examples = trainer.new_algorithm(), trainer.steps[0]
            with Convolved() as stepping:
                losses[precision] = [trainer.step(algorithm, at, *examples) for at in range(2)]
            with Convolved() as scoring:
                trainer.network(examples[0])
        assert stepping.types == {getattr(torch, precision)}
        assert scoring.types == {each.dtype for each in trainer.network.parameters()}
        assert scoring.types == {torch.float32}
    assert_close(*losses.values(), rtol=0.1, atol=0.05)


def test_trying_modes_leaves_the_training_as_it_was(trainer_of, monkeypatch):
    monkeypatch.setattr(autotune, "_LEAST_GAIN", float("inf"))
    weights = []
    for tried in (False, True):
        trainer = trainer_of(algorithm="rdann", train={"hparams": {"attack_steps": 1}})
        if tried:
            trainer.choose_mode([autotune.BFLOAT16])
        trainer.step(trainer.new_algorithm(), 0, *trainer.steps[0])
        weights.append(trainer.network.to_bytes())
    assert weights[0] == weights[1]


class Paced(nn.Linear):
    """Moves a clock by what each mode is said to cost."""

    # What a whole step in float32 raises.
    step_fault = None

    def __init__(self, monkeypatch, costs, fault=None):
        super().__init__(4, 4)
        self.costs, self.fault, self.now, self.mode = costs, fault or torch.clone, 0.0, None
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)
        monkeypatch.setattr(torch, "compile", self.compiled)

    def compiled(self, function, mode, **_):
        def call(images):
            self.mode = mode
            try:
                return function(images)
            finally:
                self.mode = None

        return call

    def forward(self, images):
        halved = torch.is_autocast_enabled("cpu")
        self.now += self.costs[self.mode or ("half" if halved else "full")]
        found = super().forward(images)
        return self.fault(found) if halved else found

    def trial_run(self):
        while True:
            self.zero_grad()
            if self.step_fault and not self.halved():
                raise self.step_fault
            (loss := self.probe()).backward()
            yield loss.detach()

    def halved(self):
        return "forward" in vars(self)

    def probe(self):
        return self(torch.ones(1, 4)).square().sum()

    def fastest(self, steps=10):
        return str(autotune.fastest(self, self.trial_run, self.probe, ["bfloat16"], steps).mode)


@pytest.mark.parametrize(
    ("costs", "fault", "steps", "expected"),
    [
        ({"half": 1.99}, None, 10, "float32"),
        ({"half": 1}, None, 10, "bfloat16"),
        ({"half": 1}, lambda found: 2 * found, 10, "float32"),
        ({"half": 1}, lambda found: 2 * found.detach() - found, 10, "float32"),
        ({"half": 1}, lambda found: 2 * found - found.detach(), 10, "float32"),
        ({"half": 1}, lambda found: 1.03 * found, 10, "float32"),
        ({}, None, 10, "float32"),
        ({"half": 1, "default": 0.5, "reduce-overhead": 0.1}, None, 10, "bfloat16"),
        ({"half": 1, "default": 0.5}, None, 1000, "bfloat16, with torch.compile"),
        ({"reduce-overhead": 1}, None, 1000, "float32, with torch.compile and CUDA graphs"),
    ],
    ids=[
        "no gain",
        "gain",
        "other loss",
        "other gradient",
        "longer gradient",
        "slightly other loss",
        "fails",
        "too short",
        "compiled",
        "graphs",
    ],
)
def test_the_fastest_mode_that_works_is_chosen(monkeypatch, costs, fault, steps, expected):
    torch.manual_seed(0)
    layer = Paced(monkeypatch, {"full": 2} | costs, fault)
    assert layer.fastest(steps) == expected


def test_bfloat16_is_chosen_where_a_step_in_float32_does_not_fit(monkeypatch):
    torch.manual_seed(0)
    layer = Paced(monkeypatch, {"full": 1, "half": 5})
    layer.step_fault = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
    assert layer.fastest() == "bfloat16"
    layer.step_fault = RuntimeError("CUDA error: an illegal memory access was encountered")
    with pytest.raises(RuntimeError, match="illegal"):
        layer.fastest()


def test_sound_bfloat16_is_not_passed_over_for_an_attack_or_dropout(trainer_of, monkeypatch):
    monkeypatch.setattr(autotune, "_LEAST_GAIN", 0)
    monkeypatch.setattr(autotune, "_LEAST_COSINE", 0.99)
    trainer = trainer_of(algorithm="at", train={"hparams": {"dropout": 0.5}})
    trainer.choose_mode([autotune.BFLOAT16])
    assert trainer.runner.mode.precision == autotune.BFLOAT16


def test_bfloat16_is_not_passed_over_for_a_pretrained_resnet(trainer_of, pretrained, monkeypatch):
    monkeypatch.setattr(autotune, "_LEAST_GAIN", 0)
    monkeypatch.setattr(autotune, "_seconds_per_step", lambda *_: 1)
    trainer = trainer_of(side=64, backbone="resnet50", train={"weights": pretrained})
    trainer.choose_mode([autotune.BFLOAT16])
    assert trainer.runner.mode.precision == autotune.BFLOAT16


def test_a_compiler_that_fails_later_is_dropped(monkeypatch, caplog):
    layer, images = Paced(monkeypatch, {"full": 1}), torch.ones(1, 4)
    runner = autotune.ModeRunner(layer, autotune.ComputeMode(compiler="torch.compile"))
    with caplog.at_level(logging.WARNING), runner.engaged():
        found = layer(images)
    assert torch.equal(found, layer(images))
    assert "Going on without torch.compile" in caplog.text


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"algorithm": "at", "epsilon": "4/255"}, ["tf32", "bfloat16"]),
        ({"algorithm": "at", "epsilon": "1/255"}, ["tf32"]),
        ({"algorithm": "at", "epsilon": 0.5, "norm": "l2"}, ["tf32"]),
        ({"algorithm": "mat"}, ["tf32"]),
        ({"train": {"precision": "float32"}}, []),
    ],
)
def test_rounding_may_not_drown_the_attack(trainer_of, monkeypatch, changes, expected):
    monkeypatch.setattr(autotune, "precisions", lambda _: [autotune.TF32, autotune.BFLOAT16])
    assert trainer_of(**changes).precisions() == expected
    assert trainer_of(**changes).warnings() == []
    insisted = trainer_of(**changes | {"train": {"precision": "bfloat16"}})
    assert bool(insisted.warnings()) == (expected == ["tf32"])
