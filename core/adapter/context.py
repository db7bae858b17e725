"""Check a caller's model, wrap it in an `Adapter`, and leave it as it was found."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor, nn

from shiftproof.core.adapter.behaviour import BehaviourChecks
from shiftproof.core.adapter.gradients import GradientChoice, choose_gradient
from shiftproof.core.adapter.module import Adapter
from shiftproof.core.adapter.state import ModelState
from shiftproof.core.chunks import Chunker, is_out_of_memory
from shiftproof.core.errors import InputError, ShiftproofError, described
from shiftproof.core.model_wrapper import frozen_model, seeded_everywhere

Result = TypeVar("Result")

# The checks show the model this many images at a time.
_CHECKED = 8


@contextmanager
def adapted(
    model: object, images: Tensor, labels: Tensor, *, gradients: bool = False, sigma: float = 0
) -> Iterator[tuple[Adapter, GradientChoice]]:
    """Yield the model as the attacks and certificates need it. Any failure is an `InputError`.

    Say whether they will need `gradients`, and the `sigma` of any noise on the pixels.
    """
    module = model.module() if isinstance(model, torch.export.ExportedProgram) else model
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model must be a torch.nn.Module, not a {type(model).__name__}. Wrap it in a module "
            "whose forward calls it."
        )
    with _explaining_errors(), _uncompiled(), _restoring(module) as state:
        adapter = Adapter(module, state)
        with _checking(adapter), state.adopting():
            _check_labels(labels, adapter.fit(images, binary=int(labels.max()) <= 1))
            size = min(_CHECKED, Chunker.fitting(images, adapter.device).size)
            checks, repeatable = _halving(
                size, lambda size: _check_behaviour(adapter, state, images, size, sigma)
            )
        with _checking(adapter):
            _freeze(state, checks, repeatable)
            gradient = GradientChoice(sound=True)
            if gradients:
                gradient = _halving(
                    size,
                    lambda size: choose_gradient(
                        adapter, state, images, size, repeatable=repeatable
                    ),
                )
        yield adapter, gradient
        if repeatable:
            with _checking(adapter):
                checks.check_state_again()


def _check_labels(labels: Tensor, classes: int) -> None:
    if int(labels.max()) >= classes:
        raise InputError(
            f"The labels go up to {int(labels.max())}, but the model has {classes} classes. "
            f"Number them from 0 to {classes - 1}."
        )


def _check_behaviour(
    adapter: Adapter, state: ModelState, images: Tensor, size: int, sigma: float
) -> tuple[BehaviourChecks, bool]:
    checks = BehaviourChecks(adapter, state, images, size)
    repeatable = checks.check_state()
    checks.check_batch(sigma, Chunker.fitting(images, adapter.device).size)
    return checks, repeatable


def _freeze(state: ModelState, checks: BehaviourChecks, repeatable: bool) -> None:
    """Spare the weights' gradients, unless the model's `forward` needs them."""
    state.freeze(True)
    with suppress(InputError):
        if checks.answers_as_before() or not repeatable:
            return
    state.freeze(False)


def _halving(size: int, check: Callable[[int], Result]) -> Result:
    """Run `check` on a batch of this size, halved for as long as memory runs out."""
    return next(Chunker(size).map(lambda chunk: check(len(chunk)), torch.arange(size)))


@contextmanager
def _checking(adapter: Adapter) -> Iterator[None]:
    """Use the arithmetic of a run, on random streams that no figure draws from."""
    with frozen_model(adapter, seed=0), seeded_everywhere(0, adapter.device), torch.no_grad():
        yield


@contextmanager
def _restoring(model: nn.Module) -> Iterator[ModelState]:
    state, failed = ModelState(model), True
    try:
        state.prepare()
        yield state
        failed = False
    finally:
        state.restore(attributes=failed)


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Run a compiled model as written. Each new batch size and mode would compile it again."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and it is slow to import
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except ShiftproofError:
        raise
    except Exception as error:  # the model's `train` or backward pass can raise anything
        cure = (
            "Free some memory, or use smaller images."
            if is_out_of_memory(error)
            else "Check that model.eval() and model(images).sum().backward() run."
        )
        raise InputError(f"The model could not be measured: {described(error)}. {cure}") from error
