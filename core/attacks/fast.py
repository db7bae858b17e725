"""`fast`: scout every likely class, then spend steps only where they could change the verdict."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from shiftproof.core import sanity_checks
from shiftproof.core.attacks import autoattack, gradient_masking
from shiftproof.core.attacks.base import BLACK_BOX, FULL_BUDGET, Stage
from shiftproof.core.attacks.batched_pgd import Schedule
from shiftproof.core.attacks.margins import Margins
from shiftproof.core.attacks.random_search import search_patches
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.model_wrapper import ModelWrapper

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
_CLOSE_CALL = 0.04
_LAST_STARTS = ((_RESTARTS[0], 20), (_LONG, 4))

# The full black-box attack gets further than the probe.
_BLACK_BOX_CAUTION = 5


def stages(classes: int) -> list[Stage]:
    scouting = _SCOUT.steps * min(autoattack.MAX_TARGETS, classes - 1)
    return [Stage("fast", fast, passes=2 * scouting, pooled=True)]


def fast(subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    margins = Margins(subject, images, labels, threat)
    everyone = torch.arange(len(images), device=images.device)
    margins.climb(*_likely_pairs(margins, everyone), _SCOUT)
    # A gradient that is dead at the image may be alive elsewhere in the ball.
    margins.climb(everyone[~margins.guided], None, _RESTARTS[0])
    gains = {each.schedule: _spend(margins, each) for each in _ROUNDS}
    if margins.fallen.all():
        return margins.found

    if gradient_masking.leads_mislead(margins):
        sanity_checks.report_misleading_outputs(subject)
        gain = 1.0
    elif gain := gradient_masking.hidden_gain(margins, gains[_LONG]):
        sanity_checks.report_misleading_gradients(subject)
    near = 1 - margins.closed.amax(dim=1) <= _BLACK_BOX_CAUTION * gain
    suspects = everyone[((near & (gain > 0)) | ~margins.guided) & ~margins.fallen]
    subject.tally[FULL_BUDGET] += len(suspects)
    suite = autoattack.stages(margins.leads.shape[1])
    # Where gradients are blind, the whole suite is needed: FAB looks beyond the ball.
    if gain < gradient_masking.BLIND or not autoattack.fits(images):
        _climb_in_full(margins, suspects[margins.guided[suspects]])
        suite = [stage for stage in suite if stage.black_box]
    _hand_over(margins, suspects, suite)
    if not gain:
        _finish_close_calls(margins)
    return margins.found


def _likely_pairs(margins: Margins, examples: Tensor) -> tuple[Tensor, Tensor]:
    """Pair each example with AutoAttack's targets, the likeliest first."""
    count = min(autoattack.MAX_TARGETS, margins.leads.shape[1] - 1)
    targets = margins.leads[examples].topk(count, largest=False).indices
    return examples.repeat(count), targets.T.flatten()


def _spend(margins: Margins, round_: _Round) -> Tensor:
    """Give the round to the nearest pairs, and to further ones for as long as it pays.

    Returns how much more of its lead each pair lost.
    """
    left = (1 - margins.standing()).masked_fill(~margins.guided[:, None], torch.inf)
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


def _finish_close_calls(margins: Margins) -> None:
    """Give many restarts to the pairs so near that the verdict turns on the local peak."""
    examples, targets = (margins.standing() >= 1 - _CLOSE_CALL).nonzero().T
    for schedule, starts in _LAST_STARTS:
        margins.climb(examples.repeat(starts), targets.repeat(starts), schedule)


def _climb_in_full(margins: Margins, examples: Tensor) -> None:
    margins.climb(*_likely_pairs(margins, examples), _LONG)
    margins.climb(examples, None, _LONG)
    nearest = margins.closed[examples].argmax(dim=1)
    for schedule in 2 * _RESTARTS:
        margins.climb(examples, nearest, schedule)


def _hand_over(margins: Margins, examples: Tensor, suite: list[Stage]) -> None:
    """Run stages of the reference suite, or our own black-box search where they cannot."""
    subject, fits = margins.subject, autoattack.fits(margins.images)

    def attempt(stage: Stage, chunk: Tensor) -> None:
        images = margins.images[chunk]
        found = stage.run(subject, images.clone(), margins.labels[chunk], margins.threat)
        found = margins.threat.project(found.detach().nan_to_num(), images)
        margins.observe(chunk, found, subject.logits(found))

    for stage in suite:
        standing = examples[~margins.fallen[examples]]
        if stage.black_box:
            search_patches(margins, standing, gradient_masking.QUERIES if fits else stage.passes)
        if fits:
            left = standing[
                ~margins.fallen[standing] & (margins.guided[standing] | stage.black_box)
            ]
            list(subject.chunker.map(partial(attempt, stage), left))
        if stage.black_box:
            subject.tally[BLACK_BOX] += int(margins.fallen[standing].sum())
