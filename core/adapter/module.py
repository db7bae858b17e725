"""`Adapter`: any model, as a module from a batch of any size to N×K logits."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from shiftproof.core.adapter.outputs import AmbiguousOutputError, Path, find_logits, logits_at
from shiftproof.core.adapter.state import ModelState
from shiftproof.core.chunks import is_out_of_memory
from shiftproof.core.errors import InputError, described
from shiftproof.core.model_wrapper import placement

# What autograd runs under, to get the gradient of a model that gives no right one as it is.
Workaround = Callable[[], AbstractContextManager[object]]

# The batch sizes to try, for a model that takes only one. Most models take the first.
_BATCH_SIZES = (2, 1, 3, 4, 8, 16, 32, 64)


class Adapter(nn.Module):
    """Calls the model, and finds its logits. Whatever the model raises becomes an `InputError`."""

    def __init__(self, model: nn.Module, state: ModelState) -> None:
        super().__init__()
        # Not a submodule, since its mode and its weights are `state`'s to manage.
        self._call: Callable[[Tensor], Any] = model.__call__
        self._state = state
        self._path: Path = ()
        self._accepted_sizes: set[int] = set()
        self._refused_sizes: set[int] = set()
        self.differentiable = True
        self.workaround: Workaround | None = None
        self._place()

    def weights(self) -> list[Tensor]:
        """Return the model's tensors, or its unregistered members' if it has none."""
        for module in self._state.modules:
            if tensors := [*chain(module.parameters(), module.buffers())] or _constants(module):
                return tensors
        return []

    def fit(self, images: Tensor, *, binary: bool) -> int:
        """Find a batch size that the model takes and where its logits are. Returns the classes."""
        errors = []
        for size in dict.fromkeys(chain(self._exported_sizes(), _BATCH_SIZES)):
            batch = images[torch.arange(size) % len(images)]
            try:
                output = self._output(batch)
                self._path = find_logits(output, size, binary=binary)
                classes = logits_at(output, self._path, size).shape[1]
            except AmbiguousOutputError:
                raise
            except Exception as error:
                errors.append(_as_input_error(error, batch))
                self._place()  # the pass may have shown further members
            else:
                self._accepted_sizes.add(size)
                return classes
        raise errors[0]

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad and self.workaround is not None:
            logits: Tensor = _WithWorkaround.apply(images, self.logits, self.workaround)
            return logits
        with nullcontext() if self.differentiable else torch.no_grad():
            return self.logits(images)

    def logits(self, images: Tensor) -> Tensor:
        """Run the model: in one pass, or else in padded batches of a size that it has taken."""
        count = len(images)
        if count not in self._refused_sizes:
            try:
                return self._pass(images)
            except InputError:
                if count in self._accepted_sizes:
                    raise
        enough = [size for size in self._accepted_sizes if size >= count]
        size = min(enough, default=max(self._accepted_sizes))
        padded = images[torch.arange(count + -count % size) % count]
        logits = torch.cat([self._pass(batch) for batch in padded.split(size)])[:count]
        self._refused_sizes.add(count)
        return logits

    def _pass(self, images: Tensor) -> Tensor:
        try:
            logits = logits_at(self._output(images), self._path, len(images))
        except Exception as error:
            if is_out_of_memory(error):  # the caller halves its chunk
                raise
            raise _as_input_error(error, images)  # noqa: B904
        self._accepted_sizes.add(len(images))
        # A copy, since the model may write its next answer into the same tensor.
        return logits.to(images.device, copy=True)

    def _output(self, images: Tensor) -> object:
        # A copy, since the model may write to its input.
        return self._call(images.to(self.device, self._dtype, copy=True))

    def _place(self) -> None:
        self.device, self._dtype = placement(self.weights())
        # `Subject` reads the device from this.
        self.register_buffer("_marker", torch.empty(0, dtype=torch.float32, device=self.device))

    def _exported_sizes(self) -> Iterator[int]:
        for module in self._state.modules:
            if isinstance(module, torch.fx.GraphModule):
                for node in module.graph.find_nodes(op="placeholder")[:1]:
                    shape = getattr(node.meta.get("val"), "shape", ())
                    yield from (size for size in shape[:1] if isinstance(size, int))


class _WithWorkaround(torch.autograd.Function):
    """The unmodified model's logits, with the gradient of a second pass under a workaround."""

    @staticmethod
    def forward(
        context: Any, images: Tensor, logits_of: Callable[[Tensor], Tensor], workaround: Workaround
    ) -> Tensor:
        context.save_for_backward(images)
        context.logits_of, context.workaround = logits_of, workaround
        return logits_of(images.detach())

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        images = context.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad(), context.workaround():
            return torch.autograd.grad(context.logits_of(images), images, slopes)[0], None, None


def _constants(module: nn.Module) -> list[Tensor]:
    """Return a frozen script's weights, which are constants of its graph."""
    if isinstance(module, torch.jit.ScriptModule):
        with suppress(AttributeError, RuntimeError):  # not every graph can be printed
            values = module.code_with_constants[1].const_mapping.values()
            return [value for value in values if isinstance(value, Tensor)]
    return []


def _as_input_error(error: Exception, images: Tensor) -> InputError:
    if isinstance(error, InputError):
        return error
    refusal = InputError(
        f"The model raised an error on a batch shaped {tuple(images.shape)}: {described(error)}. "
        "Check that model(images) runs in eval mode, with the images as its only argument and at "
        "any batch size; export or trace it with a dynamic one."
    )
    refusal.__cause__ = error
    return refusal
