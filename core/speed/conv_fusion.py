"""Faster convolutions, put in place for as long as a network trains. Its tensors stay its own."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from shiftproof.core.model_wrapper import float32_arithmetic
from shiftproof.core.speed import winograd

log = logging.getLogger(__name__)

# Folding changes only the rounding, and a wrong pairing changes far more.
_TOLERANCE = 1e-3


class _Convolution:
    """A layer's `forward`, which takes in the frozen BatchNorm that follows it."""

    def __init__(self, layer: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        self.layer = layer
        self.norm = norm
        # What is derived from the weights, for as long as they are known not to move.
        self.kept: dict[Any, Any] | None = None
        self._options: Any = (layer.stride, layer.padding, layer.dilation, layer.groups)
        self._tiled = layer.kernel_size == (3, 3) and self._options == ((1, 1), (1, 1), (1, 1), 1)

    def __call__(self, images: Tensor) -> Tensor:
        # A compiled graph's results do not outlive its next replay.
        kept = {} if torch.compiler.is_compiling() or self.kept is None else self.kept
        if "folded" not in kept:
            kept["folded"] = self._folded()
        weight, bias = kept["folded"]
        suited = self._tiled and images.is_cpu and not torch.is_autocast_enabled("cpu")
        if not (side := suited and winograd.tile_for(images, weight)):
            return conv2d(images, weight, bias, *self._options)
        if side not in kept:
            kept[side] = winograd.spread(weight, side)
        return winograd.convolve(images, weight, bias, kept[side])

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        weight, bias, norm = self.layer.weight, self.layer.bias, self.norm
        if norm is None or norm.training:
            return weight, bias
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        offset = -norm.running_mean if bias is None else bias - norm.running_mean
        return weight * scale.view(-1, 1, 1, 1), norm.bias + offset * scale


class _FoldedNorm:
    def __init__(self, norm: nn.BatchNorm2d) -> None:
        self.norm = norm

    def __call__(self, images: Tensor) -> Tensor:
        return nn.BatchNorm2d.forward(self.norm, images) if self.norm.training else images


@contextmanager
def replaced(module: nn.Module, forward: object) -> Iterator[None]:
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]


@contextmanager
def fused_convolutions(network: nn.Module, probe: Tensor) -> Iterator[None]:
    """Put faster convolutions in place, unless they change the network's answer to `probe`."""
    with ExitStack() as stack:
        with frozen_weights(network), torch.no_grad(), float32_arithmetic(tf32=False):
            expected, followers = _traced(network, probe)
        for layer in network.modules():
            if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
                norm = followers.get(layer)
                stack.enter_context(replaced(layer, _Convolution(layer, norm)))
                if norm is not None:
                    stack.enter_context(replaced(norm, _FoldedNorm(norm)))
                _put_channels_last(layer, stack)
        if not _answers(network, probe, expected):
            log.info("This backbone trains with its own layers, since faster ones do not fit it")
            stack.close()
        yield


@contextmanager
def frozen_weights(network: nn.Module) -> Iterator[None]:
    """Set eval mode and freeze the weights, so that only the inputs have gradients."""
    modes = [(module, module.training) for module in network.modules()]
    learnt = [each for each in network.parameters() if each.requires_grad]
    own = (vars(module).get("forward") for module, _ in modes)
    faster = [forward for forward in own if isinstance(forward, _Convolution)]
    network.eval().requires_grad_(False)
    for convolution in faster:
        convolution.kept = {}
    try:
        yield
    finally:
        for convolution in faster:
            convolution.kept = None
        for parameter in learnt:
            parameter.requires_grad_()
        for module, training in modes:
            module.training = training


def _put_channels_last(layer: nn.Conv2d, stack: ExitStack) -> None:
    weight, strides = layer.weight, layer.weight.stride()

    def restore() -> None:
        weight.data = weight.new_empty_strided(weight.shape, strides).copy_(weight.data)

    weight.data = weight.data.to(memory_format=torch.channels_last)
    stack.callback(restore)


def _traced(network: nn.Module, probe: Tensor) -> tuple[Tensor, dict[nn.Module, nn.BatchNorm2d]]:
    """Return the network's answer, and the BatchNorm that follows each convolution."""
    calls: list[tuple[nn.Module, Any, Any]] = []
    with ExitStack() as hooks:
        for module in network.modules():
            if not any(module.children()):
                hooks.enter_context(module.register_forward_hook(lambda *call: calls.append(call)))
        answer = network(probe)
    layers = [layer for layer, _, _ in calls]
    return answer, {
        layer: norm
        for (layer, _, output), (norm, given, _) in pairwise(calls)
        if type(norm) is nn.BatchNorm2d
        and norm.affine
        and norm.track_running_stats
        and given[0] is output
        and layers.count(layer) == layers.count(norm) == 1
    }


def _answers(network: nn.Module, probe: Tensor, expected: Tensor) -> bool:
    try:
        with frozen_weights(network), torch.no_grad(), float32_arithmetic(tf32=False):
            found = network(probe)
    except RuntimeError:  # such as a `view` that needs channels first
        return False
    return bool((found - expected).norm() <= _TOLERANCE * expected.norm())
