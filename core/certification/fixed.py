"""The published CERTIFY procedure, with a fixed number of samples."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from shiftproof.core.analysis.intervals import lower_bound
from shiftproof.core.catalogue.smoothings import ABSTAIN, SELECTION_SAMPLES


class Verdict(NamedTuple):
    prediction: int
    # A lower bound on the probability of the prediction under noise.
    bound: float
    samples: int
    # The class with the most votes, even where that is too few for an answer.
    plurality: int


def certify_fixed(votes: Callable[[int], Tensor], samples: int, alpha: float) -> Verdict:
    """Run Cohen et al.'s CERTIFY. `votes(n)` counts each class's votes in n fresh draws."""
    guess = int(votes(SELECTION_SAMPLES).argmax())
    # The bound holds only on draws that had no part in the guess.
    bound = lower_bound(int(votes(samples)[guess]), samples, alpha)
    return Verdict(guess if bound >= 0.5 else ABSTAIN, bound, SELECTION_SAMPLES + samples, guess)
