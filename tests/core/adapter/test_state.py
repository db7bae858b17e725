"""A model is measured in eval mode and left as found, or refused if it does not hold still."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from shiftproof.core.errors import InputError
from support.plain import (
    IMAGES,
    Calling,
    around,
    assert_plain,
    attacked,
    both_calls,
    certified,
    codes,
    left_as_found,
    net,
)

GLOBALS = {}

HOLDERS = {
    "list": lambda m: Calling(lambda self, x: self.held[0](x), held=[m]),
    "tuple in a dict": lambda m: Calling(lambda self, x: self.held["a"][0](x), held={"a": (m,)}),
    "object": lambda m: Calling(lambda self, x: self.held.m.forward(x), held=SimpleNamespace(m=m)),
    "closure": lambda m: Calling(lambda _, x: m(x)),
    "method": lambda m: Calling(lambda self, x: self.held(x), held=m.forward),
    "partial": lambda m: Calling(partial(lambda model, _, x: model(x), m)),
    "member's member": lambda m: HOLDERS["list"](nn.Sequential(HOLDERS["closure"](m))).eval(),
    "global": lambda m: GLOBALS.update(m=m) or Calling(lambda _, x: GLOBALS["m"](x)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_member_that_torch_does_not_know_of_is_measured_in_eval_mode(holder):
    member = net(nn.Sequential(nn.BatchNorm2d(8, eps=1e-12), nn.Dropout())).train()
    member[0].weight.grad = torch.ones(8, 3, 3, 3)
    member[0].bias.requires_grad_(False)
    with left_as_found(member):
        assert_plain(HOLDERS[holder](member))


class Merging(nn.Linear):
    """As LoRA's layers: the update is part of the weight in eval mode only."""

    def __init__(self, head):
        super().__init__(288, 4)
        self.update, self.merged = nn.Parameter(head.weight.data * 0.3), False
        self.weight.data, self.bias = head.weight.data - self.update.data, head.bias

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -self.update.data if mode else self.update.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.update.T)


@pytest.mark.parametrize("training", [True, False])
def test_a_layer_that_changes_with_the_mode_is_changed_back(training):
    model = net()
    model[4] = Merging(model[4])
    with left_as_found(model.train(training)):
        assert_plain(model)
    model(IMAGES).sum().backward()
    assert (model[4].merged, model[4].update.grad is None) == (not training, not training)


def test_a_graph_that_awaits_its_backward_pass_survives():
    model, twin = net().train(), net()
    loss = model(IMAGES).square().sum()
    attacked(model)
    loss.backward()
    twin(IMAGES).square().sum().backward()
    assert torch.equal(model[0].weight.grad, twin[0].weight.grad)


def with_buffer(forward, value):
    model = Calling(forward, net=net())
    model.register_buffer("mean", torch.tensor(value))
    return model


def centring(rate):
    def forward(self, x):
        self.mean.lerp_(x.detach().mean(), rate)
        return self.net(x - self.mean + 0.5)

    return with_buffer(forward, 0.5)


def drifting(self, x):
    self.mean = self.mean + 1e-4
    return self.net(x + self.mean)


def initialising(self, x):
    if not self.mean:
        self.mean.copy_(x.mean())
    return self.net(x - self.mean)


def spiking(self, x):
    self.v = 0.5 * self.v + self.net(x)
    return self.v


def counting(self, x):
    self.calls += 1
    return self.net(x) + self.calls * torch.arange(4)


def remembering(self, x):
    self.seen.append(x.detach().mean())
    return self.net(x - self.seen[-2])


def learning(self, x):
    with torch.enable_grad():
        odds = self.net(x).log_softmax(dim=1)
        self.optimiser.zero_grad()
        (-odds.exp() * odds).sum().backward()
        self.optimiser.step()
    return self.net(x)


def learner(optimiser):
    model = net()
    return Calling(learning, net=model, optimiser=optimiser([model[4].bias], 0.1))


CHANGING = {
    "a running mean": (lambda: centring(0.1), r" \(in mean\)"),
    "a slow drift": (lambda: with_buffer(drifting, 0.0), r" \(in mean\)"),
    "a first call that sets it": (lambda: with_buffer(initialising, 0.0), r" \(in mean\)"),
    "a membrane potential": (lambda: Calling(spiking, net=net(), v=0.0), r" \(in v\)"),
    "a counter": (lambda: Calling(counting, net=net(), calls=0), r" \(in calls\)"),
    "a list": (lambda: Calling(remembering, net=net(), seen=[0]), ""),
    "SGD": (lambda: learner(torch.optim.SGD), r" \(in net.4.bias\)"),
    "Adam": (lambda: learner(torch.optim.Adam), r" \(in net.4.bias\)"),
}


@pytest.mark.parametrize("state", CHANGING)
@both_calls
def test_a_model_that_changes_as_it_runs_is_refused_and_put_back(call, state):
    make, place = CHANGING[state]
    model = make()
    message = f"changes as it runs{place}: it adapts.* Reset the state at the start of forward"
    with left_as_found(model), pytest.raises(InputError, match=message):
        call(model)
    assert (getattr(model, "v", 0), getattr(model, "calls", 0)) == (0, 0)


def recording(self, x):
    self.mean.lerp_(x.detach().mean(), 0.1)
    self.features = self.net[:4](x)
    return self.net[4](self.features)


def resetting(self, x):
    self.v = 0.0
    return spiking(self, x)


@pytest.mark.parametrize("forward", [recording, resetting])
def test_state_that_no_answer_depends_on_is_allowed(forward):
    model = with_buffer(forward, 0.5)
    with left_as_found(model):
        assert_plain(model)


def test_an_interruption_also_puts_the_model_back():
    def interrupted(self, x):
        if len(x) > 8:
            raise KeyboardInterrupt
        return recording(self, x)

    model = with_buffer(interrupted, 0.5).train()
    with left_as_found(model), pytest.raises(KeyboardInterrupt):
        attacked(model)


@both_calls
def test_batch_statistics_in_eval_mode_are_refused(call):
    model = Calling(
        lambda self, x: nn.functional.pad(1 + self.norm(x).mean((2, 3)).sum(1, True), [1, 0]),
        norm=nn.BatchNorm2d(3, track_running_stats=False),
    )
    images = 0.2 * IMAGES + torch.linspace(0, 0.8, 40).view(-1, 1, 1, 1)
    for count in (40, 16, 1):
        with pytest.raises(InputError, match="answer depends on the rest of its batch"):
            call(model, images[:count], torch.ones(count, dtype=torch.long))


def own_noise(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    return lambda x: x + scale * torch.randn(x.shape, generator=generator)


DEPENDENT = {
    "a share of the mean": lambda: around(lambda net, x: net(x - 0.05 * x.detach().mean())),
    "the maximum": lambda: around(lambda net, x: net(x / x.max())),
    "a neighbour": lambda: around(lambda net, x: net(x) + 0.1 * net(x.roll(1, 0))),
    "softmax on the wrong axis": lambda: around(lambda net, x: net(x).log_softmax(dim=0)),
    "its place": lambda: around(lambda net, x: net(x + torch.arange(len(x)).view(-1, 1, 1, 1) / 9)),
    "the size": lambda: around(lambda net, x: net(x / len(x))),
    "only if large": lambda: around(lambda net, x: net(x - x.mean(0) + 0.5 if len(x) > 31 else x)),
    "while random": lambda: around(lambda net, x: net(x - x.mean(0) + torch.randn_like(x))),
    "with its own generator": lambda: nn.Sequential(
        Calling(lambda self, x: self.add(x - x.mean(0)), add=own_noise(0, 1e-3)), net()
    ),
    "exported in training mode": lambda: torch.export.export(
        net(nn.BatchNorm2d(8, track_running_stats=False)).train(), (IMAGES[:2],)
    ).module(),
}


@pytest.mark.parametrize("dependence", DEPENDENT)
@both_calls
def test_any_dependence_on_the_batch_is_refused(call, dependence):
    model = DEPENDENT[dependence]()
    with left_as_found(model), pytest.raises(InputError, match="depends on the rest of its batch"):
        call(model)


def test_dependence_that_only_noise_brings_out_is_refused_where_there_is_noise():
    guessing = around(lambda net, x: net(x / 255 if x.max() > 1 else x))
    assert attacked(guessing).accuracy["pgd"] == 0.45
    with pytest.raises(InputError, match="depends on the rest of its batch"):
        certified(guessing)


def rare_flips(seed):
    generator = np.random.default_rng(seed)
    return lambda z: z * torch.from_numpy(np.where(generator.random((len(z), 1)) < 0.03, -1, 1))


RANDOM = {
    "torch": lambda seed: lambda z: z + 0.01 * torch.randn_like(z),
    "numpy": lambda seed: lambda z: z + 0.01 * torch.from_numpy(np.random.randn(*z.shape)),
    "python": lambda seed: lambda z: z + 0.01 * random.random() * torch.arange(4),
    "its own generator": lambda seed: own_noise(seed, 0.01),
    "rare flips": rare_flips,
}


@pytest.mark.parametrize("source", RANDOM)
def test_randomness_is_neither_state_nor_dependence(source):
    for seed in range(5):
        noise = RANDOM[source](seed)
        report = attacked(around(lambda net, x, noise=noise: noise(net(x))), attacks="fgsm")
        # A flip that no seed repeats can spoil a finite difference.
        excused = {"missing_gradients"} if source == "rare flips" else set()
        assert codes(report) <= {"random_outputs"} | excused
        assert report.accuracy["clean"] > 0.9


def test_the_checks_leave_every_global_generator_as_found():
    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def seed():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    seed()
    expected = draws()
    seed()
    assert_plain(net())
    assert draws() == expected
