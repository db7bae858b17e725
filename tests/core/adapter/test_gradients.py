"""A gradient that is cut, missing or raises an error never gives a higher figure in silence."""

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

from shiftproof.core.errors import InputError
from shiftproof.core.warning_codes import doubts
from support.plain import (
    IMAGES,
    LABELS,
    Calling,
    around,
    assert_plain,
    attacked,
    certified,
    codes,
    left_as_found,
    net,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*deprecated",
    "ignore:None of the inputs have requires_grad",
    "ignore:.*autograd kernel",
)


@pytest.fixture(autouse=True)
def brief_search(monkeypatch):
    monkeypatch.setattr("shiftproof.core.attacks.random_search._QUERIES", 1000)


def in_part(cut):
    return lambda net, x: net(torch.cat([x[:, :1], cut(x[:, 1:])], 1))


CUTS = {
    "two channels detached": in_part(torch.Tensor.detach),
    "two channels as data": in_part(lambda x: x.data),
    "a faint branch": lambda net, x: 0.97 * net(x) + 0.03 * net(x).detach(),
    "half of an ensemble": lambda net, x: (net(x) + torch.no_grad()(net)(x)) / 2,
    "a backbone under no_grad": lambda net, x: net[4](torch.no_grad()(net[:4])(x)),
    "all under inference_mode": lambda net, x: torch.inference_mode()(net)(x),
    "a reversed gradient": lambda net, x: net(2 * x.detach() - x),
    "beside a log in NumPy": lambda net, x: (x.detach().numpy(), net(x.detach()))[1],
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_cut_graph_gives_the_plain_figures_and_a_warning(cut):
    model = around(CUTS[cut])
    with left_as_found(model):
        assert_plain(model, warnings={"cut_graph"})


@pytest.mark.usefixtures("brief_autoattack")
def test_every_attack_takes_its_gradient_across_the_cuts():
    few = {"images": IMAGES[:6], "labels": LABELS[:6], "attacks": ["fast", "autoattack"]}
    cut = torch.export.export(around(CUTS["two channels detached"]), (IMAGES[:6],)).module()
    ours, plain = attacked(cut, **few), attacked(net(), **few)
    assert (ours.accuracy, codes(ours)) == (plain.accuracy, {"cut_graph"})
    assert plain.accuracy["autoattack"] > 0


def test_a_buffer_stays_out_of_the_graph_across_cuts():
    def forward(self, x):
        self.seen[0] += x.detach().mean()
        return self.net(x.detach())

    model = Calling(forward, net=net())
    model.register_buffer("seen", torch.zeros(1))
    with left_as_found(model):
        assert_plain(model, warnings={"cut_graph"})


class AsksForWeightGradients(torch.autograd.Function):
    """As reversible layers do."""

    @staticmethod
    def forward(context, x, layers):
        context.x, context.layers = x, layers
        return layers(x)

    @staticmethod
    @torch.enable_grad()
    def backward(context, slope):
        x = context.x.detach().requires_grad_()
        weights = context.layers.parameters()
        return torch.autograd.grad(context.layers(x), [x, *weights], slope)[0], None


class LikeCudnnLstm(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.cudnn = torch.backends.cudnn.enabled
        return x.clone()

    @staticmethod
    def backward(context, slope):
        if context.cudnn:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        return slope


@torch.enable_grad()
def with_saliency(net, x):
    logits = net(x)
    torch.autograd.grad(logits.sum(), net[4].weight, retain_graph=True)
    return logits


WHOLE = {
    "a reentrant checkpoint": lambda net, x: checkpoint(net, x, use_reentrant=True),
    "a checkpoint": lambda net, x: checkpoint(net, x, use_reentrant=False),
    "a write in place": lambda net, x: net((x.exp().add_(1) - 1).log()),
    "a backward pass that needs the weights": lambda net, x: AsksForWeightGradients.apply(x, net),
    "a forward pass that needs the weights": with_saliency,
    "no backward pass under cuDNN": lambda net, x: net(LikeCudnnLstm.apply(x)),
    "a detached constant": lambda net, x: net(x) - net(x).amax(dim=1, keepdim=True).detach(),
}


@pytest.mark.parametrize("graph", WHOLE)
def test_a_model_that_can_be_trained_gives_the_plain_figures(graph):
    model = around(WHOLE[graph])
    with left_as_found(model):
        assert_plain(model)
    assert torch.backends.cudnn.enabled


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return (x * 255).round() / 255


class ScriptedCut(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :1], x[:, 1:].detach()], 1)


def through_numpy(x):
    return torch.from_numpy(x.detach().numpy())


LOST = {
    "quantised": lambda: quantization.quantize_dynamic(net(), {nn.Linear}),
    "NumPy in front": lambda: around(lambda net, x: net(torch.from_numpy(x.numpy()))),
    "NumPy behind": lambda: around(lambda net, x: net(x).detach().numpy()),
    "no backward pass": lambda: around(lambda net, x: net(Rounding.apply(x))),
    "rounded": lambda: around(lambda net, x: net((x * 255).round() / 255)),
    "in part through NumPy": lambda: around(in_part(through_numpy)),
    "in part, under logits too large for finite differences": lambda: around(
        lambda net, x: 1000 + in_part(through_numpy)(net, x)
    ),
    "in part rounded": lambda: around(in_part(lambda x: (x * 255).round() / 255)),
    "in part within a script": lambda: nn.Sequential(torch.jit.script(ScriptedCut()), net()),
}


@pytest.mark.parametrize("loss", LOST)
def test_gradients_that_cannot_be_had_bring_a_black_box_search_and_a_warning(loss):
    model = LOST[loss]()
    with left_as_found(model):
        report = attacked(model, attacks=["fgsm", "pgd"])
        certificates = certified(model)
    assert ("missing_gradients" if "in part" in loss else "zero_gradients") in codes(report)
    assert doubts(report.warnings, "target", "pgd") == report.warnings
    assert len(codes(report)) == len(report.warnings)
    assert 0.25 <= report.accuracy["pgd"] <= report.accuracy["fgsm"] <= 0.5
    assert report.details["fgsm"]["suite"] == ["fgsm", "patches"]
    assert report.details["fgsm"]["variant"]
    assert (report.adversarial - IMAGES).abs().max() <= 0.02 + 1e-6
    broken = report.robust["clean"] & ~report.robust["pgd"]
    assert (net()(report.adversarial).argmax(dim=1) != LABELS)[broken].float().mean() > 0.5
    assert certificates.accuracy == pytest.approx({0: 0.9, 0.1: 0.6}, abs=0.051)


@pytest.mark.parametrize("loss", ["quantised", "no backward pass", "rounded"])
def test_rounding_is_attacked_with_the_gradient_of_the_smooth_model(loss, monkeypatch):
    monkeypatch.setattr("shiftproof.core.attacks.random_search._QUERIES", 1)
    assert attacked(LOST[loss]()).accuracy["pgd"] <= 0.5


@pytest.mark.filterwarnings("ignore:Please use quant_min")
def test_the_search_crosses_the_plateaus_of_a_statically_quantised_model():
    model = nn.Sequential(quantization.QuantStub(), *net(), quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig()
    quantization.prepare(model, inplace=True)(IMAGES)
    report = attacked(quantization.convert(model))
    assert "zero_gradients" in codes(report)
    assert report.accuracy["clean"] >= 0.9
    assert report.accuracy["pgd"] <= 0.6  # a search that refuses ties leaves about 0.8


def test_a_backward_pass_that_fails_later_is_a_refusal():
    def forward(net, x):
        if x.requires_grad and len(x) > 8:
            x.register_hook(lambda slope: 1 / 0)
        return net(x)

    model = around(forward)
    with left_as_found(model), pytest.raises(InputError, match=r"ZeroDivisionError.*backward\(\)"):
        attacked(model)
