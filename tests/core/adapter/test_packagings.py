"""The same network gives the same figures however it is compiled, wrapped or returns its logits."""

import io
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn.utils.parametrizations import weight_norm

from shiftproof.core.errors import InputError
from support.plain import (
    IMAGES,
    LABELS,
    Calling,
    around,
    assert_plain,
    attacked,
    both_calls,
    left_as_found,
    net,
)
from support.samples import Wrapped

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def reloaded(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(size=2, **limits):
    shapes = ({0: Dim("n", **limits)},) if size == 2 else None
    return export(net(), (IMAGES[:size],), dynamic_shapes=shapes)


class TrainReturnsNothing(Wrapped):
    def train(self, mode=True):
        super().train(mode)


class TrainIsALoop(Wrapped):
    def train(self, loader, epochs):
        raise AssertionError


def normalised():
    model = net()
    weight_norm(model[4])
    return model


def reusing_its_output():
    buffer = torch.empty(10_000, 4)

    def forward(net, x):
        return net(x) if x.requires_grad else buffer[: len(x)].copy_(net(x))

    return around(forward)


PACKAGINGS = {
    "bare": net,
    "script": lambda: torch.jit.script(net()),
    "script from a file, in training mode": lambda: reloaded(torch.jit.script(net().train())),
    "trace": lambda: torch.jit.trace(net(), IMAGES[:2]),
    "frozen": lambda: torch.jit.freeze(torch.jit.script(net())),
    "frozen in double": lambda: torch.jit.freeze(torch.jit.script(net().double())),
    "frozen within a module": lambda: Wrapped(torch.jit.freeze(torch.jit.script(net()))),
    "exported": lambda: exported().module(),
    "exported with a largest batch": lambda: exported(max=16).module(),
    "exported for one image": lambda: exported(1).module(),
    "exported for two images": lambda: export(net(), (IMAGES[:2],)).module(),
    "exported for seven images": lambda: exported(7).module(),
    "exported within a module": lambda: nn.Sequential(exported().module(), nn.Dropout()),
    "compiled": lambda: torch.compile(net(), fullgraph=True),
    "data parallel": lambda: nn.DataParallel(net()),
    "train returns nothing": lambda: TrainReturnsNothing(net()),
    "train is a training loop": lambda: TrainIsALoop(net(nn.Dropout()).train()),
    "made in inference mode": torch.inference_mode()(net),
    "parametrised": normalised,
    "squeezes its batch": lambda: around(lambda net, x: net(x).squeeze()),
    "takes one image": lambda: around(lambda net, x: net(x.view(1, 3, 8, 8))),
    "reuses its output": reusing_its_output,
}


@pytest.mark.parametrize("packaging", PACKAGINGS)
def test_each_packaging_gives_the_plain_figures(packaging):
    model = PACKAGINGS[packaging]()
    with left_as_found(model):
        assert_plain(model)


def test_an_exported_program_needs_no_unwrapping():
    assert_plain(exported())


@pytest.mark.parametrize("packaging", ["frozen", "exported", "compiled", "squeezes its batch"])
@pytest.mark.usefixtures("brief_autoattack")
def test_every_attack_runs_on_other_packagings(packaging):
    few = {"images": IMAGES[:6], "labels": LABELS[:6], "attacks": ["fast", "autoattack"]}
    ours, plain = attacked(PACKAGINGS[packaging](), **few), attacked(net(), **few)
    assert (ours.accuracy, ours.warnings) == (plain.accuracy, [])
    assert plain.accuracy["autoattack"] > 0


@dataclass(slots=True)
class Scored:
    scores: torch.Tensor
    loss: torch.Tensor


OUTPUTS = {
    "before a feature map": lambda net, x: (net(x), net[:3](x)),
    "after a loss": lambda net, x: [net(x).mean(), net(x), None],
    "beside a confidence": lambda net, x: (net(x), net(x).amax(dim=1)),
    "nested": lambda net, x: ([net[:1](x), net[:3](x)], {"out": net(x)}),
    "twice": lambda net, x: 2 * (net(x),),
    "dict": lambda net, x: {"features": net[:4](x), "logits": net(x)},
    "attribute": lambda net, x: SimpleNamespace(pooled=net[:4](x), logits=net(x)),
    "named tuple": lambda net, x: namedtuple("Pair", "aux_logits logits")(-net(x), net(x)),
    "dataclass": lambda net, x: Scored(net(x), x.sum()),
    "convolutional head": lambda net, x: net(x)[:, :, None, None],
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_logits_are_found_in_any_output(output):
    assert_plain(around(OUTPUTS[output]))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda net, x: (net[:4](x), net(x)), r"several .*output\[0\] shaped \(2, 288\)"),
        (lambda net, x: (net[:4](x), net(x).squeeze()), "several"),
        (lambda net, x: {"a": net(x), "b": -net(x)}, "under 'logits'"),
        (lambda net, x: {"pooler_output": net[:4](x)}, "classification head"),
        (lambda net, x: net(x)[:, :1], r"torch.cat\(\[torch.zeros_like\(z\), z\], 1\)"),
        (lambda net, x: net(x)[:, 0], "one number for each image"),
        (lambda net, x: net[:3](x), r"N×K logits .* not \(2, 8, 6, 6\)"),
        (lambda net, x: net(x).repeat(2, 1), "for 2 images"),
        (lambda net, x: None, "NoneType holds no tensor"),
    ],
)
@both_calls
def test_an_output_that_is_not_plainly_logits_is_refused(call, forward, message):
    with pytest.raises(InputError, match=message):
        call(around(forward))


def test_features_beside_one_logit_are_not_taken_for_the_logits():
    with pytest.raises(InputError, match="several"):
        attacked(around(lambda net, x: (net[:4](x), net(x)[:, :1])), labels=LABELS % 2)


def test_features_beside_the_predicted_classes_are_not_taken_for_the_logits():
    with pytest.raises(InputError, match="must return N×K logits"):
        attacked(around(lambda net, x: (net[:4](x), net(x).argmax(dim=1))))


def failing_after(calls):
    remaining = iter(range(calls))
    return Calling(lambda self, x: next(remaining) * 0 + self.net(x), net=net().train())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Sequential(nn.Conv2d(1, 4, 8)), r"shaped \(2, 3, 8, 8\): RuntimeError: Given"),
        (lambda: torch.jit.script(nn.Linear(3, 4)), "shapes cannot be multiplied"),
        (lambda: nn.Bilinear(8, 8, 4), "TypeError: .*only argument"),
        (lambda: around(lambda net, x: {}["missing"]), "KeyError: 'missing'"),
        (nn.Module, "NotImplementedError"),
        (lambda: failing_after(25), "StopIteration"),
    ],
)
@both_calls
def test_an_error_in_forward_is_a_refusal_that_quotes_it(call, make, message):
    model = make()
    with left_as_found(model), pytest.raises(InputError, match=message) as refusal:
        call(model)
    assert refusal.value.__cause__ is not None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: net().forward, "must be a torch.nn.Module"),
        (lambda: net().state_dict(), "must be a torch.nn.Module"),
        (lambda: nn.Sequential(nn.Flatten(), nn.LazyLinear(4)), "1.weight has no values"),
        (lambda: Calling(lambda self, x: self.held[0](x), held=[net().half()]), r"model.float\(\)"),
        (lambda: net().to("meta"), "0.weight has no values"),
    ],
)
@both_calls
def test_what_is_not_a_usable_model_is_refused(call, make, message):
    with pytest.raises(InputError, match=message):
        call(make())
