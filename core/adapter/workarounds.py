"""Ways to get the input's gradient from a model whose own is missing, wrong or raises an error.

They shape the gradient alone. Logits and verdicts always come from the unmodified model.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeGuard
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shiftproof.core.adapter.module import Workaround
from shiftproof.core.adapter.state import ModelState

_ROUNDINGS = frozenset({"round", "floor", "ceil", "trunc"})
# These leave autograd for good.
_CONVERSIONS = frozenset({"numpy", "__array__"})
_IN_PLACE = re.compile(r"[a-z]\w*_|__i\w+__|__setitem__")


class CutDetector(TorchFunctionMode):
    """Notes whether any operation takes a tensor out of the graph. It changes nothing."""

    found = False

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, given: Any = (), named: Any = None
    ) -> Any:
        inputs = [
            each for one in given for each in (one if isinstance(one, list | tuple) else [one])
        ]
        tracked = any(map(_is_tracked, inputs))
        result = function(*given, **(named or {}))
        if tracked and isinstance(result, Tensor) and result.is_floating_point():
            name = _name_of(function)
            cut = not result.requires_grad and not name.endswith("_like")
            self.found |= cut or name in _ROUNDINGS
        return result


def as_in_training(state: ModelState) -> list[Workaround]:
    """Return the workarounds for a whole graph that can be trained, but not differentiated here."""
    return [_permissive, _saving_copies, partial(_trainable, state)]


@contextmanager
def across_cuts(state: ModelState) -> Iterator[None]:
    """Let the gradient through `detach`, `no_grad`, rounding and a `Function` with no backward."""
    with (
        _permissive(),
        patch.object(torch.autograd.Function, "backward", _identity_backward),
        _StraightThrough(state),
    ):
        yield


@contextmanager
def _permissive() -> Iterator[None]:
    # cuDNN's recurrent layers have no backward pass in eval mode. torch's own have one.
    cudnn: Any = torch.backends.cudnn
    enabled, cudnn.enabled = cudnn.enabled, False
    try:
        # A reentrant checkpoint refuses `autograd.grad`, only because that would also add to the
        # weights' gradients.
        with patch.object(torch.autograd, "_is_checkpoint_valid", lambda: True, create=True):
            yield
    finally:
        cudnn.enabled = enabled


@contextmanager
def _saving_copies() -> Iterator[None]:
    """Save copies for the backward pass, to allow a write in place before the first weight."""
    with _permissive(), torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        yield


@contextmanager
def _trainable(state: ModelState) -> Iterator[None]:
    """Unfreeze the weights, for a custom backward pass that asks for their gradients too."""
    frozen = state.frozen
    state.freeze(False)
    try:
        with _permissive():
            yield
    finally:
        state.freeze(frozen)


def _identity_backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(slopes[0] if needed else None for needed in context.needs_input_grad)


class _StraightThrough(TorchFunctionMode):
    """Keeps each operation's value, and gives it the gradient that it would have without a cut."""

    def __init__(self, state: ModelState) -> None:
        super().__init__()
        self._state = state

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, given: Any = (), named: Any = None
    ) -> Any:
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                return self.__torch_function__(function, _, given, named)
        name, source = _name_of(function), given[0] if given else None
        run = partial(function, **(named or {}))
        if name == "_set_grad_enabled":
            return None
        if _IN_PLACE.fullmatch(name) and self._state.holds(source):
            with torch.no_grad():  # the model's own tensors must not join the graph
                return run(*given)
        if not _is_tracked(source):
            return run(*given)
        if name in ("detach", "detach_", "data"):
            return source
        if name in _CONVERSIONS:
            return run(source.detach(), *given[1:])
        if name in _ROUNDINGS:
            smooth = source
        elif name == "linear_dynamic":  # a layer from `quantize_dynamic`
            smooth = source @ given[1].unpack()[0].dequantize().T
        else:
            return run(*given)
        return run(source.detach(), *given[1:]) + (smooth - smooth.detach())


def _name_of(function: Any) -> str:
    """Return "round" for a function, a method and an operator alike, and a property's name."""
    name: str = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name.partition(".")[0]


def _is_tracked(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.requires_grad
