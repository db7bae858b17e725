"""`fast`: scout every likely class, then spend steps only where they could change the verdict."""

from typing import NamedTuple

import torch
from torch import Tensor

from shiftproof.core import trust
from shiftproof.core.attacks import autoattack
from shiftproof.core.attacks.margins import Margins
from shiftproof.core.attacks.patches import search_patches
from shiftproof.core.attacks.pool import Schedule
from shiftproof.core.attacks.stage import BLACK_BOX, FULL_BUDGET, Stage
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.subject import Subject

_SCOUT = Schedule(5, 2, 0.1, momentum=0.25, random_start=False)
_LONG = Schedule(100, 2, 0.01, momentum=0.25)
_RESTARTS = (Schedule(25, 2, 0.02), Schedule(25, 1, 0.02, momentum=0.25))


class _Round(NamedTuple):
    schedule: Schedule
    # It takes at least the pairs with this share of their lead left.
    reach: float


_ROUNDS = (
    _Round(Schedule(20, 2, 0.02, momentum=0.25), 0.45),
    _Round(_LONG, 0.25),
    *(_Round(schedule, 0.15) for schedule in 2 * _RESTARTS),
)
# A round also takes every pair with less left than this many times what it is seen to close.
_CAUTION = 3
_FEWEST_PAIRS = 16

_PROBED, _PROBE_QUERIES = 32, 200
# Where gradients are sound, neither the long round nor the probe closes much more than 0.02 of a
# lead, but for the odd example.
_MISLEADING, _PROBE_QUANTILE = 0.06, 0.92
# The full black-box attack gets further than the probe.
_BLACK_BOX_CAUTION = 5


def stages(classes: int) -> list[Stage]:
    scouting = _SCOUT.steps * min(autoattack.MAX_TARGETS, classes - 1)
    return [Stage("fast", fast, passes=2 * scouting, pooled=True)]


def fast(subject: Subject, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    margins = Margins(subject, images, labels, threat)
    everyone = torch.arange(len(images), device=images.device)
    margins.climb(*_likely_pairs(margins, everyone), _SCOUT)
    gains = {each.schedule: _spend(margins, each) for each in _ROUNDS}
    suspects = everyone[_suspected(margins, gains[_LONG]) & ~margins.fallen]
    if len(suspects):
        _fall_back(margins, suspects)
    return margins.found


def _likely_pairs(margins: Margins, examples: Tensor) -> tuple[Tensor, Tensor]:
    """AutoAttack's targets, the likeliest first, so that an example that falls costs least."""
    count = min(autoattack.MAX_TARGETS, margins.leads.shape[1] - 1)
    targets = margins.leads[examples].topk(count, largest=False).indices
    return examples.repeat(count), targets.T.flatten()


def _spend(margins: Margins, round_: _Round) -> Tensor:
    """Give the round to the nearest pairs, and to further ones for as long as it pays.

    Returns how much more of its lead each pair lost.
    """
    left = 1 - margins.standing()
    nearest = left.flatten().topk(min(_FEWEST_PAIRS, left.numel()), largest=False).values
    reach = max(round_.reach, float(nearest.nan_to_num(posinf=0).max()))
    tried = torch.zeros_like(left, dtype=torch.bool)
    while (wave := (left <= reach) & ~tried & ~margins.fallen[:, None]).any():
        examples, targets = wave.nonzero().T
        order = left[wave].argsort(stable=True)
        margins.climb(examples[order], targets[order], round_.schedule)
        if round_.schedule is _LONG:
            margins.climb((wave.any(dim=1) & ~tried.any(dim=1)).nonzero()[:, 0], None, _LONG)
        tried |= wave
        gains = left - (1 - margins.closed.clamp(max=1))
        # Those that fell count in full. Among the rest, one outlier should not set the budget.
        decisive = gains[tried & (margins.closed >= 1)]
        typical = gains[tried].quantile(0.95, interpolation="higher")
        reach = max(reach, _CAUTION * float(torch.cat([decisive, typical[None]]).max()))
    return (left - (1 - margins.closed.clamp(max=1)))[tried]


def _suspected(margins: Margins, late_gains: Tensor) -> Tensor:
    """The examples for which the gradients' failure proves too little."""
    if margins.subject.random or margins.subject.probabilities:
        return torch.ones_like(margins.fallen)
    evidence = [gains for gains in (late_gains, _probe(margins)) if len(gains)]
    typical = (gains.quantile(_PROBE_QUANTILE, interpolation="higher") for gains in evidence)
    if all(gain <= _MISLEADING for gain in typical):
        return ~margins.guided
    trust.report_misleading_gradients(margins.subject)
    reach = _BLACK_BOX_CAUTION * torch.cat(evidence).max()
    return ~margins.guided | (1 - margins.closed.amax(dim=1) <= reach)


def _probe(margins: Margins) -> Tensor:
    """How much further than the gradients a black-box search gets, on the nearest examples."""
    closed, targets = margins.standing().max(dim=1)
    probed = closed.topk(min(_PROBED, int((~margins.fallen).sum()))).indices
    margins.climb(probed, targets[probed], _RESTARTS[0])
    probed = probed[~margins.fallen[probed]]
    before = margins.closed[probed].amax(dim=1)
    search_patches(margins, probed, _PROBE_QUERIES)
    margins.subject.tally[BLACK_BOX] += int(margins.fallen[probed].sum())
    return margins.closed[probed].amax(dim=1).clamp(max=1) - before


def _fall_back(margins: Margins, suspects: Tensor) -> None:
    """AutoAttack's budget, but for FAB."""
    subject = margins.subject
    subject.tally[FULL_BUDGET] += len(suspects)
    guided = suspects[margins.guided[suspects]]
    margins.climb(*_likely_pairs(margins, guided), _LONG)
    margins.climb(guided, None, _LONG)
    nearest = margins.closed[guided].argmax(dim=1)
    for schedule in 2 * _RESTARTS:
        margins.climb(guided, nearest, schedule)

    standing = suspects[~margins.fallen[suspects]]
    if not len(standing):
        return
    if autoattack.fits_square(margins.images):
        search_patches(margins, standing, _PROBE_QUERIES)
        left = standing[~margins.fallen[standing]]
        for examples, found in subject.chunker.map(lambda at: (at, _square(margins, at)), left):
            margins.observe(examples, found, subject.logits(found))
    else:
        search_patches(margins, standing, autoattack.QUERIES)
    subject.tally[BLACK_BOX] += int(margins.fallen[standing].sum())


def _square(margins: Margins, examples: Tensor) -> Tensor:
    images, labels = margins.images[examples], margins.labels[examples]
    found = autoattack.square(margins.subject, images.clone(), labels, margins.threat)
    return margins.threat.project(found.detach(), images)
