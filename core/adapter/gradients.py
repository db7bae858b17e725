"""Choose how the attacks get a model's gradient, and say whether it can be believed."""

from functools import partial
from typing import NamedTuple

from torch import Tensor

from shiftproof.core.adapter.finite_differences import FiniteDifferences
from shiftproof.core.adapter.module import Adapter
from shiftproof.core.adapter.state import ModelState
from shiftproof.core.adapter.workarounds import CutDetector, across_cuts, as_in_training

_CUT = (
    "cut_graph: the model's own gradients miss part of it, as after detach or no_grad; the attacks "
    "took theirs across the cuts, and finite differences confirm those"
)
_CONSEQUENCE = (
    "so a black-box search joined the attacks, and the true figure may still be lower; pass a "
    "differentiable version of the model"
)
_MISSING = (
    "missing_gradients: finite differences do not confirm the gradients, which may miss part of "
    f"the model, {_CONSEQUENCE}"
)
_ABSENT = f"zero_gradients: the model gives no gradients of its own, {_CONSEQUENCE}"


class GradientChoice(NamedTuple):
    # Whether the attacks' gradient is right. If not, a black-box search must join them.
    sound: bool
    warning: str | None = None


def choose_gradient(
    adapter: Adapter, state: ModelState, images: Tensor, size: int, *, repeatable: bool
) -> GradientChoice:
    """Set `adapter` to use the model's own gradient, or the one across its cuts if that is truer.

    Unless a seed makes the model `repeatable`, finite differences mean nothing and are left out.
    """
    differences, detector = FiniteDifferences(adapter, images, size), CutDetector()
    adapter.workaround = None
    with detector:
        own = differences.gradient()
    for workaround in as_in_training(state):
        if own is None:
            adapter.workaround = workaround
            own = differences.gradient()

    # Finite differences alone would miss a small cut in a deep network.
    if own is None or detector.found or adapter.workaround:
        usual, adapter.workaround = adapter.workaround, partial(across_cuts, state)
        across = differences.gradient()
        if across is not None and (own is None or differences.prefer(across, over=own)):
            if repeatable and differences.confirm(across):
                return GradientChoice(True, _CUT)
            return GradientChoice(False, _ABSENT if own is None else _MISSING)
        adapter.workaround = usual

    if own is None:
        adapter.workaround, adapter.differentiable = None, False
        return GradientChoice(False, _ABSENT)
    confirmed = differences.confirm(own) if repeatable else None
    if confirmed is None:  # nothing shows that a cut is harmless
        confirmed = not detector.found
    return GradientChoice(True) if confirmed else GradientChoice(False, _MISSING)
