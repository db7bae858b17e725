"""Each distance between domains, beside the robustness gap that it might predict."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from shiftproof.core.catalogue.distances import DISTANCES
from shiftproof.reporting.figures.chart import MOST_PANELS, Chart, Panel, Trace, grouped
from shiftproof.reporting.figures.experiment_results import ExperimentResults, Reading, codes
from shiftproof.reporting.figures.labels import Names, number, threat
from shiftproof.reporting.figures.points import MOST_METHODS, span
from shiftproof.store.results.distances import read_distances


class Relation(NamedTuple):
    """One setting of a distance, and the models of one setting of robustness."""

    label: str
    # By held-out domain.
    distances: dict[str, float]
    readings: list[Reading]
    # The codes of the distances' warnings.
    warnings: frozenset[str]

    def pairs(self) -> tuple[list[float], list[float]]:
        """Each domain's distance and mean gap. Its seeds are no further evidence of a trend."""
        by_domain = grouped(self.readings, lambda each: each.run.recipe.held_out)
        gaps = [fmean(each.gap.value for each in own) for own in by_domain.values()]
        return [self.distances[name] for name in by_domain], gaps


def relations(experiment: ExperimentResults) -> list[Relation]:
    return list(_relations(experiment))


def _relations(experiment: ExperimentResults) -> Iterator[Relation]:
    with experiment.store.database.read() as connection:
        found = read_distances(connection, experiment.experiment_id)
    settings = grouped(experiment.threatened, lambda each: each.setting_id)
    for own in sorted(found, key=lambda rows: DISTANCES.index(rows[0].metric)):
        first, distances = own[0], {row.held_out: row.value for row in own}
        label = first.details["label"]
        if first.epsilon is not None:
            label += f", ε {number(first.epsilon)}"
        for readings in settings.values():
            sample = readings[0]
            # A discrepancy belongs to the attack's radius at which it was measured.
            same_threat = sample.metric != "certified" and sample.radius == first.epsilon
            suits = first.epsilon is None or same_threat
            if sample.run.recipe.dataset == first.dataset and suits:
                measured = [each for each in readings if each.run.recipe.held_out in distances]
                if measured:
                    yield Relation(label, distances, measured, codes(row.warnings for row in own))


def against_gap(experiment: ExperimentResults) -> Chart:
    chart, names = Chart(), Names(experiment.runs)

    def heading(relation: Relation) -> tuple[str, str]:
        sample = relation.readings[0]
        return f"{sample.run.recipe.dataset}; {threat(sample)}", relation.label

    def method(relation: Relation) -> str:
        return names.method(relation.readings[0].run)

    shown = chart.first_groups(relations(experiment), heading, MOST_PANELS, "panels")
    shown = chart.first_groups(shown, method, MOST_METHODS, "methods")
    chart.warnings.update(*(each.warnings for each in shown))
    for (title, label), own in grouped(shown, heading).items():
        traces = [
            Trace(
                method(relation),
                "points",
                [relation.distances[each.run.recipe.held_out] for each in relation.readings],
                [100 * each.gap.value for each in relation.readings],
                y_intervals=[span(each.gap) for each in relation.readings],
            )
            for relation in own
        ]
        drawn = {each.run.recipe.held_out for relation in own for each in relation.readings}
        ticks = _ticks({name: at for name, at in own[0].distances.items() if name in drawn})
        y_label = "Source − target (points)"
        chart.panels.append(
            Panel(title, label, y_label, traces, y_range=None, guide="zero", top_ticks=ticks)
        )
    return chart


def _ticks(distances: dict[str, float]) -> dict[float, str]:
    """Label the axis. Domains that lie too close for a name each share one."""
    room = 0.025 * max(map(len, distances)) + 0.04
    room *= max(distances.values()) - min(distances.values())
    clusters: list[list[str]] = []
    for name in sorted(distances, key=distances.__getitem__):
        if clusters and distances[name] - distances[clusters[-1][-1]] <= room:
            clusters[-1].append(name)
        else:
            clusters.append([name])
    return {fmean(distances[name] for name in own): ", ".join(own) for own in clusters}
