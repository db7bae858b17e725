"""Does the model that is better on the sources stay the better one on the target?"""

from collections import Counter
from typing import NamedTuple

from shiftproof.core.text.numbers import counted
from shiftproof.core.warning_codes import has_one_answer
from shiftproof.reporting.comparison import compare
from shiftproof.reporting.figures.chart import grouped
from shiftproof.reporting.figures.estimates import Estimate
from shiftproof.reporting.figures.experiment_results import ExperimentResults, Reading
from shiftproof.reporting.figures.labels import Names, attack_of, cautions, threat
from shiftproof.reporting.report import wording
from shiftproof.reporting.report.transfer import has_robustness
from shiftproof.reporting.report.wording import NO_DATA, Answer, in_points
from shiftproof.store.results.queries import Filters

# Pairing two models reads their outcomes from the artifact store.
_MOST_PAIRED = 40
_NOTE = (
    "In points, with 95 % intervals. The target's interval is paired on the same images, except "
    "where it is marked * and beyond this table; those and the sources' treat the two samples as "
    "independent, which is usually wider."
)
_NO_LEADER = (
    "There is no lead to keep: on the sources, no best model clearly beats guessing the commonest "
    "class."
)


class _Duel(NamedTuple):
    leader: Reading
    other: Reading
    on_sources: Estimate
    on_target: Estimate
    paired: bool


def answer(experiment: ExperimentResults) -> Answer:
    names = Names(experiment.runs)
    fields = grouped(
        experiment.threatened,
        lambda each: (names.place(each.run), each.run.recipe.seed, threat(each)),
    )
    duels: list[_Duel] = []
    for rivals in fields.values():
        leader, *others = sorted(
            rivals, key=lambda each: (has_one_answer(each.warnings), -each.source.value)
        )
        for other in others:
            duels.append(_duel(experiment, leader, other, pair=len(duels) < _MOST_PAIRED))
    if not duels:
        advice = (
            "It takes two finished models with the same held-out domain, seed and attack, at an "
            "epsilon above 0. Give the spec a list, such as algorithm: [erm, at, trades]."
        )
        return Answer(NO_DATA, [advice])

    def pairing(duel: _Duel) -> str:
        return f"“{names.method(duel.leader.run)}” over “{names.method(duel.other.run)}”"

    def place(duel: _Duel) -> str:
        run = duel.leader.run
        return f"{names.seeded(names.place(run), run)}; {threat(duel.leader)}"

    # A model that always gives the commonest class leads any that the attack breaks.
    robust = [each for each in duels if has_robustness(each.leader)]
    clear = [each for each in robust if each.on_sources.sign > 0]
    sentences = [
        "For each held-out domain and seed, the model that is best on the sources is compared with "
        f"each of the others. Its lead on the sources is beyond noise in {len(clear):,} of "
        f"{counted(len(robust), 'comparison')}."
    ]
    if idle := len(duels) - len(robust):
        sentences.append(
            f"That leaves out {counted(idle, 'comparison')} in which the best model does not "
            "clearly beat guessing the commonest class on its sources."
        )
    if clear:
        worst = min(clear, key=lambda each: each.on_target.value)
        sentences.append(
            f"Of those, the one that fares worst on the target is {pairing(worst)} "
            f"({place(worst)}): {in_points(worst.on_sources)} on the sources, and "
            f"{in_points(worst.on_target)} on the target."
        )
    if max(map(len, fields.values())) == 2:
        sentences.append("Two methods say little of rankings in general. More algorithms would.")
    lines = [
        [
            place(each),
            pairing(each),
            wording.difference(each.on_target) + "*" * (not each.paired),
            wording.difference(each.on_sources),
        ]
        for each in duels
    ]
    header = ["Setting", "Models", "Lead on the target", "Lead on the sources"]
    sheet = wording.listing("The best source model against each other one", header, lines, _NOTE)
    verdict = _verdict(clear) if robust else _NO_LEADER
    compared = [reading for each in duels for reading in (each.leader, each.other)]
    verdict += f" The attack is {attack_of(compared)}." * any(each.variant for each in compared)
    return Answer(" ".join([verdict, *cautions(compared)]), sentences, [sheet])


def _duel(experiment: ExperimentResults, leader: Reading, other: Reading, *, pair: bool) -> _Duel:
    lead = leader.target.minus(other.target)
    duel = _Duel(leader, other, leader.source.minus(other.source), lead, paired=False)
    algorithms = [each.run.recipe.algorithm for each in (leader, other)]
    if not pair or algorithms[0] == algorithms[1]:
        return duel
    filters = Filters(
        run_id=[leader.run.id, other.run.id],
        setting_id=[leader.setting_id, other.setting_id],
        algorithm=algorithms,
        role=["target"],
    )
    for found in compare(experiment.store, filters)[0]:
        if found.ci_low is not None and found.ci_high is not None:
            lead = lead._replace(low=found.ci_low, high=found.ci_high)
            return duel._replace(on_target=lead, paired=True)
    return duel


def _verdict(clear: list[_Duel]) -> str:
    if not clear:
        return (
            "It cannot be told: no model is clearly the better one on the sources. More examples "
            "(max_examples) would narrow the intervals."
        )
    signs = Counter(each.on_target.sign for each in clear)
    if signs[-1]:
        opening = "Not always" if signs[1] or signs[0] else "No"
    elif signs[1]:
        opening = "Where it can be told, yes" if signs[0] else "Yes"
    else:
        opening = "It is not shown"
    return (
        f"{opening}. Of {counted(len(clear), 'clear lead')} on the sources, the target confirms "
        f"{signs[1] or 'none'}, reverses {signs[-1] or 'none'} and leaves "
        f"{signs[0] or 'none'} within noise."
    )
