"""The three selection rules on a sweep's logs, with DomainBed's way with ties and gaps."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from shiftproof.core.catalogue.search import LEAVE_ONE_OUT, ORACLE, SOURCE_VALIDATION
from shiftproof.store.domainbed.records import Log
from shiftproof.store.domainbed.sweeps import Sweep


class Draw(NamedTuple):
    number: int
    target: int
    # The training on every source, and by source those that lack that one too.
    log: Log
    folds: dict[int, Log]

    @property
    def sources(self) -> list[int]:
        return [domain for domain in range(self.log.domains) if domain != self.target]


class Choice(NamedTuple):
    selection: str
    trial: int
    draw: Draw
    step: int
    score: float
    # All that the rule could score.
    rivals: list[Draw]

    @property
    def unfinished(self) -> int:
        """The number of unfinished trainings among those that had a say."""
        logs = [each.log for each in self.rivals]
        if self.selection == LEAVE_ONE_OUT:
            logs += [fold for each in self.rivals for fold in each.folds.values()]
        return sum(not log.finished for log in logs)


def _on_sources(draw: Draw) -> dict[int, float]:
    sources = draw.sources
    return {step: fmean(draw.log.outside(step, at) for at in sources) for step in draw.log.steps}


def _on_folds(draw: Draw) -> dict[int, float]:
    if len(draw.folds) < len(draw.sources):
        return {}
    steps = set(draw.log.steps).intersection(*(fold.steps for fold in draw.folds.values()))
    return {step: fmean(fold.inside(step, at) for at, fold in draw.folds.items()) for step in steps}


def _on_target(draw: Draw) -> dict[int, float]:
    last = max(draw.log.steps)
    return {last: draw.log.outside(last, draw.target)}


# Each gives the checkpoints that it may choose, with their scores.
_RULES: dict[str, Callable[[Draw], dict[int, float]]] = {
    SOURCE_VALIDATION: _on_sources,
    LEAVE_ONE_OUT: _on_folds,
    ORACLE: _on_target,
}


def choices(sweep: Sweep) -> Iterator[Choice]:
    """Yield the choice of each rule, domain and trial. A tie goes to the last draw's first step."""
    searches = _searches(sweep)
    for selection, rule in _RULES.items():
        for (_, trial), draws in sorted(searches.items()):
            scores = {number: found for number, draw in draws.items() if (found := rule(draw))}
            if not scores:
                continue
            score, number, earliness = max(
                (score, number, -step)
                for number, found in scores.items()
                for step, score in found.items()
            )
            rivals = [draws[each] for each in scores]
            yield Choice(selection, trial, draws[number], -earliness, score, rivals)


def _searches(sweep: Sweep) -> dict[tuple[int, int], dict[int, Draw]]:
    """Group the draws by held-out domain and trial."""
    searches: dict[tuple[int, int], dict[int, Draw]] = defaultdict(dict)
    for (trial, number, unseen), log in sweep.logs.items():
        if len(unseen) == 1:
            pairs = {at: (trial, number, tuple(sorted((at, *unseen)))) for at in range(log.domains)}
            folds = {at: sweep.logs[slot] for at, slot in pairs.items() if slot in sweep.logs}
            searches[unseen[0], trial][number] = Draw(number, unseen[0], log, folds)
    return searches
