"""Certification in stages, which stops once more samples could not change the answer.

The looks and their shares of α are fixed before any sample is drawn, and the shares add up to α.
So all of an image's bounds hold together with probability 1 − α, wherever it stops.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from shiftproof.core.analysis.intervals import lower_bound
from shiftproof.core.catalogue.configs import CertificateSettings
from shiftproof.core.catalogue.smoothings import ABSTAIN, SMOOTHINGS
from shiftproof.core.certification.fixed import Verdict

_FIRST_LOOK = 32
_GROWTH = 1.2
# A share of α saves samples in proportion to the look's size, so later looks get more.
_SHARE_POWER = 0.6
# The last look decides the close calls. It gets more if the largest radius needs that.
_LAST_SHARES = (0.25, 0.5, 0.9)
# Of the rest, for the look at which a unanimous vote ends.
_SURE_SHARE = 0.15
# How good a run of luck it waits for: the chance of one, at the last look. Before that, going on
# is cheap, and the chance is smaller in proportion. Giving up costs certificates, never soundness.
_GIVING_UP = 0.35


class Look(NamedTuple):
    # All the samples so far.
    samples: int
    alpha: float


class Sequential:
    def __init__(self, settings: CertificateSettings) -> None:
        self._settings = settings
        self._reach = SMOOTHINGS[settings.smoothing].reach
        self.looks = self._planned()

    def __call__(self, votes: Callable[[int], Tensor], label: int) -> Verdict:
        """Sample until the radii are settled. `votes(n)` counts the votes in n fresh draws.

        The label is known beforehand, so no samples are spent on guessing a class.
        """
        tally, drawn, bound = torch.tensor(0), 0, 0.0
        for look in self.looks:
            tally, drawn = tally + votes(look.samples - drawn), look.samples
            hits = int(tally[label]) if label < len(tally) else 0
            bound = max(bound, lower_bound(hits, drawn, look.alpha))
            if self._passed(self._hope(hits, drawn)) <= self._passed(bound):
                break
        return Verdict(label if bound >= 0.5 else ABSTAIN, bound, drawn, int(tally.argmax()))

    def _hope(self, hits: int, drawn: int) -> float:
        """Return the bound at the last look, if the remaining draws go as well as is plausible."""
        last = self.looks[-1]
        chance = _GIVING_UP * drawn / last.samples
        rate = 1 - lower_bound(drawn - hits, drawn, chance)
        return lower_bound(hits + rate * (last.samples - drawn), last.samples, last.alpha)

    def _passed(self, bound: float) -> int:
        """Return how many of the radii this bound certifies."""
        if bound < 0.5:
            return 0
        return bisect_right(self._settings.radii, self._settings.sigma * self._reach(bound))

    def _planned(self) -> list[Look]:
        samples, alpha = self._settings.samples, self._settings.alpha

        def reaches_all(size: int, share: float) -> bool:
            return self._passed(lower_bound(size, size, share * alpha)) == len(self._settings.radii)

        shares: dict[int, float] = {}
        size = samples
        while (size := int(size / _GROWTH)) >= _FIRST_LOOK:
            shares[size] = size**_SHARE_POWER
        if not shares:
            return [Look(samples, alpha)]
        last = next((share for share in _LAST_SHARES if reaches_all(samples, share)), 1.0)
        sure = _SURE_SHARE * (1 - last)
        scale = (1 - last - sure) / sum(shares.values())
        shares = {size: scale * weight for size, weight in shares.items()} | {samples: last}
        # Many images never lose a vote. A look is placed where that first settles every radius.
        size = 1 + bisect_left(range(1, samples), True, key=lambda size: reaches_all(size, sure))
        shares[size] = shares.get(size, 0) + sure
        return [Look(size, shares[size] * alpha) for size in sorted(shares)]
