"""Figures with a point for each model."""

from collections.abc import Callable

from shiftproof.reporting.figures.chart import MOST_PANELS, PERCENT, Chart, Panel, Trace, grouped
from shiftproof.reporting.figures.estimates import Estimate
from shiftproof.reporting.figures.experiment_results import ExperimentResults, Reading, with_sources
from shiftproof.reporting.figures.labels import Names, threat

MOST_METHODS = 16
# Beyond this many points in a panel, their intervals or names would hide them.
_MOST_BARS, MOST_TAGS = 40, 12


def transfer(experiment: ExperimentResults) -> Chart:
    label = "Robust accuracy, mean of the sources (%)"
    return _scatter(experiment, with_sources(experiment.robust), lambda each: each.source, label)


def tradeoff(experiment: ExperimentResults) -> Chart:
    def clean(reading: Reading) -> Estimate:
        return experiment.clean[reading.run.key].target

    return _scatter(experiment, experiment.robust, clean, "Clean accuracy, target (%)")


def _scatter(
    experiment: ExperimentResults,
    drawn: list[Reading],
    across: Callable[[Reading], Estimate],
    x_label: str,
) -> Chart:
    chart, names = Chart(), Names(experiment.runs)

    def title(reading: Reading) -> str:
        return f"{reading.run.recipe.dataset}\n{threat(reading)}"

    def method(reading: Reading) -> str:
        return names.method(reading.run)

    shown = chart.first_groups(drawn, title, MOST_PANELS, "panels")
    shown = chart.first_groups(shown, method, MOST_METHODS, "methods")
    for heading, readings in grouped(shown, title).items():
        bars = len(readings) <= _MOST_BARS
        traces = [
            Trace(
                series,
                "points",
                [100 * across(each).value for each in own],
                [100 * each.target.value for each in own],
                x_intervals=[span(across(each)) for each in own if bars],
                y_intervals=[span(each.target) for each in own if bars],
                tags=[each.run.recipe.held_out for each in own if len(readings) <= MOST_TAGS],
            )
            for series, own in grouped(readings, method).items()
        ]
        if not bars and (crowded := "the intervals of crowded panels") not in chart.left_out:
            chart.left_out.append(crowded)
        y_label = "Robust accuracy, target (%)"
        chart.panels.append(Panel(heading, x_label, y_label, traces, PERCENT, guide="diagonal"))
    return chart


def span(estimate: Estimate) -> tuple[float, float]:
    return 100 * estimate.low, 100 * estimate.high
