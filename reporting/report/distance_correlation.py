"""Does the distance between domains predict the drop?"""

import random
from itertools import permutations
from math import factorial
from typing import NamedTuple

import numpy as np

from shiftproof.core.analysis.correlation import MIN_POINTS, pearson, spearman
from shiftproof.core.text.numbers import counted
from shiftproof.reporting.figures.chart import grouped
from shiftproof.reporting.figures.distances import Relation, relations
from shiftproof.reporting.figures.experiment_results import ExperimentResults
from shiftproof.reporting.figures.labels import Names, attack_of, cautions, threat
from shiftproof.reporting.report import wording
from shiftproof.reporting.report.transfer import has_robustness
from shiftproof.reporting.report.wording import NO_DATA, Answer, signed

_ALPHA = 0.05
# Every order of six domains. With more, as many are drawn at random.
_MOST_ORDERS = 720
_NOTE = (
    "One point for each held-out domain, whose gap is the mean over its seeds. p is the share of "
    "the ways to match gaps to domains that give a Pearson correlation at least this high."
)


class _Trend(NamedTuple):
    relation: Relation
    domains: int
    pearson: float
    spearman: float
    p: float
    # Had distances and gaps been in the same order. Ties raise it above 1 / domains!.
    least_p: float


def answer(experiment: ExperimentResults) -> Answer:
    if not (found := relations(experiment)):
        advice = (
            "No distance has been measured beside a robustness gap. Add "
            "distances: {metrics: [fid, rfid]} to a spec that attacks or certifies at a radius "
            "above 0, and hold out every domain."
        )
        return Answer(NO_DATA, [advice])
    robust = [each for each in found if any(map(has_robustness, each.readings))]
    if not robust:
        advice = "No model has robustness to lose. Add an algorithm such as at, or lower epsilon."
        return Answer(NO_DATA, [advice])
    if not (sound := [each for each in robust if "broken_features" not in each.warnings]):
        advice = "Every distance has broken_features. Set distances.features to a robust network."
        return Answer(NO_DATA, [advice])
    # On one network, fid and rfid are one measurement under two names.
    alike = grouped(
        sound, lambda each: (each.readings[0].setting_id, *sorted(each.distances.items()))
    )
    if not (trends := [trend for each, *_ in alike.values() if (trend := _trend(each))]):
        advice = (
            f"A correlation needs {MIN_POINTS} held-out domains whose distances differ and whose "
            "gaps do too. Set held_out: all."
        )
        return Answer(NO_DATA, [advice])

    names = Names(experiment.runs)

    def subject(trend: _Trend) -> str:
        sample = trend.relation.readings[0]
        return f"“{names.method(sample.run)}” on {sample.run.recipe.dataset} ({threat(sample)})"

    best = min(trends, key=lambda each: (each.p, -each.pearson))
    bar = _ALPHA / len(trends)
    caveats = f"With {counted(len(trends), 'correlation')} tried, p must be at most {bar:.3g}."
    if (least := min(each.least_p for each in trends)) > bar:
        caveats += (
            f" With these domains and their ties it cannot be below {least:.3g}, however well "
            "they line up."
        )
    if len(sound) < len(robust):
        caveats += " Distances with broken_features do not count."
    if len(alike) < len(sound):
        caveats += " Distances that are equal in every domain count once."
    if len(robust) < len(found):
        caveats += " Methods that have no robustness to lose do not count."
    sentences = [
        f"The closest fit is between the gap of {subject(best)} and “{best.relation.label}”: a "
        f"Pearson correlation of {signed(best.pearson, 2)} over {best.domains} held-out domains, "
        f"with p = {best.p:.3f}.",
        f"{caveats} A correlation shows no cause.",
    ]
    lines = [
        [
            each.relation.label,
            subject(each),
            str(each.domains),
            *(signed(value, 2) for value in (each.pearson, each.spearman)),
            f"{each.p:.3f}",
        ]
        for each in trends
    ]
    header = ["Distance", "Gap of", "Domains", "Pearson", "Spearman", "p"]
    sheet = wording.listing("Correlation of distance and gap", header, lines, _NOTE)
    used = [reading for each in trends for reading in each.relation.readings]
    verdict = _verdict(trends)
    verdict += f" The attack is {attack_of(used)}." * any(each.variant for each in used)
    doubts = cautions(used, (code for each in trends for code in each.relation.warnings))
    return Answer(" ".join([verdict, *doubts]), sentences, [sheet])


def _trend(relation: Relation) -> _Trend | None:
    distances, gaps = relation.pairs()
    linear, ranked = pearson(distances, gaps), spearman(distances, gaps)
    if linear is None or ranked is None:
        return None
    least = permutation_p(sorted(distances), sorted(gaps))
    return _Trend(relation, len(gaps), linear, ranked, permutation_p(distances, gaps), least)


def permutation_p(distances: list[float], gaps: list[float]) -> float:
    """Return the one-sided permutation p. A formula for the error would need far more points."""
    if factorial(len(gaps)) <= _MOST_ORDERS:
        orders = np.array(list(permutations(gaps)))
    else:
        shuffler = random.Random(0)
        orders = np.array([gaps, *(shuffler.sample(gaps, len(gaps)) for _ in range(_MOST_ORDERS))])
    # Only this sum of the correlation changes with the order. The first is the true order.
    sums = orders @ (np.array(distances) - np.mean(distances))
    return float(np.mean(sums >= sums[0] - 1e-9 * np.abs(sums).max()))


def _verdict(trends: list[_Trend]) -> str:
    rising = sum(each.pearson > 0 for each in trends)
    beyond = sum(each.pearson > 0 and each.p <= _ALPHA / len(trends) for each in trends)
    if beyond:
        opening = "Yes" if beyond == len(trends) else "In part"
    elif rising == len(trends):
        opening = "It points that way, but it is not shown"
    else:
        opening = "It is not shown" if rising else "There is no sign of it"
    return (
        f"{opening}. The gap grows with the distance in {rising or 'none'} of "
        f"{counted(len(trends), 'correlation')}, and beyond chance in {beyond or 'none'}."
    )
