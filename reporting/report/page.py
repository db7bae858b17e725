"""Put the answers, figures and tables into one HTML page that loads nothing else."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version

import yaml

from shiftproof.core.catalogue.configs import PUBLISHED, SEPARATE
from shiftproof.core.errors import InputError
from shiftproof.core.warning_codes import MISDESCRIPTIONS
from shiftproof.reporting.figures.experiment_results import ExperimentResults, Scope, gather
from shiftproof.reporting.figures.registry import FIGURES
from shiftproof.reporting.report import (
    appendix,
    corruptions,
    distance_correlation,
    min_distance,
    ranking,
    transfer,
)
from shiftproof.reporting.report.wording import MOST_LINES, Answer
from shiftproof.reporting.summary import summarise
from shiftproof.reporting.tables import build_tables, legend, sheets
from shiftproof.reporting.templating import templates_of
from shiftproof.spec.schema import OF_TRAINING
from shiftproof.store.db.tables import now
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.results.queries import Filters
from shiftproof.store.results.source import Store

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_TABLES = 400

# Each with the figures that go under it.
_QUESTIONS: tuple[tuple[str, Callable[[ExperimentResults], Answer], list[str]], ...] = (
    (
        "Does source robustness carry over to the target?",
        transfer.attacked,
        ["transfer", "epsilon"],
    ),
    ("Does the better source model stay the better one?", ranking.answer, []),
    ("Do certificates transfer?", transfer.certified, ["certified"]),
    (
        "Does the distance between domains predict the drop?",
        distance_correlation.answer,
        ["distance"],
    ),
)
# These come first, and only in a report that has their figure.
_FURTHER_QUESTIONS = (
    ("How large a perturbation does it take?", min_distance.answer, ["min_distance"]),
    ("Does accuracy survive everyday corruptions?", corruptions.answer, ["corruptions"]),
)
_OF_SEVERAL_MODELS = (ranking.answer, distance_correlation.answer)
_TEMPLATES = templates_of("shiftproof.reporting")


def write_report(store: Store, experiment_id: str) -> str:
    stored = experiments.get(store.database, experiment_id, with_runs=False)
    experiment = gather(store, experiment_id, Scope())
    shared = {"policy": POLICY, "experiment": stored, "summary": summarise(experiment)}
    shared |= {"written": now(), "version": version("shiftproof")}
    if experiment.imported:
        tables = _tables(store, [Filters(experiment_id=[experiment_id])])
        return _TEMPLATES.get_template("imported.html").render(**shared, **tables)
    with store.database.read() as connection:
        trust = {
            "warnings": appendix.warnings(connection, experiment),
            "unfinished": appendix.unfinished(connection, experiment_id),
            "provenance": appendix.provenance(connection, experiment_id),
        }
    # As images, so that nothing in a figure can act on the page, and their ids cannot clash.
    drawn = {
        kind.name: b64encode(kind.draw(experiment, "svg")).decode()
        for kind in FIGURES
        if kind.has_data(experiment)
    }
    asked = [*(each for each in _FURTHER_QUESTIONS if each[2][0] in drawn), *_QUESTIONS]
    passed_over = {"training"} - drawn.keys() if stored.spec.get("model") else set()
    passed_over |= {name for _, _, names in asked for name in names}
    if stored.spec.get("model"):  # it has no rival, and takes no distances
        asked = [each for each in asked if each[1] not in _OF_SEVERAL_MODELS]
    protocols = {run.recipe.row_protocol for run in experiment.runs}
    return _TEMPLATES.get_template("report.html").render(
        **trust,
        **shared,
        **_tables(store, _answering(experiment)),
        counts={status: count for status, count in stored.standing.counts.items() if count},
        notes=experiment.notes,
        misdescriptions=MISDESCRIPTIONS,
        published=PUBLISHED in protocols,
        separate=SEPARATE in protocols,
        questions=[(text, answer(experiment), names) for text, answer, names in asked],
        kinds=FIGURES,
        drawn=drawn,
        further=[name for name in FIGURES.names if name not in passed_over],
        models=appendix.models(experiment),
        spec=yaml.safe_dump(
            {
                name: value
                for name, value in stored.spec.items()
                if not _is_unused(name, stored.spec)
            },
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None,
        ),
    )


def _is_unused(field: str, spec: Mapping[str, object]) -> bool:
    return field in OF_TRAINING and "model" in spec


def _tables(store: Store, wanted: Iterable[Filters]) -> dict[str, object]:
    """Return the sheets, their legend, and whether any had to be left out."""
    try:
        tables = [table for each in wanted for table in build_tables(store.database, each)]
    except InputError:  # too many rows for one answer
        return {"sheets": [], "legend": "", "omitted": True}
    found = sheets(tables)
    omitted = len(found) > _MOST_TABLES or any(len(each.groups) > MOST_LINES for each in found)
    shown = [each._replace(groups=each.groups[:MOST_LINES]) for each in found[:_MOST_TABLES]]
    return {"sheets": shown, "legend": legend(tables=tables), "omitted": omitted}


def _answering(experiment: ExperimentResults) -> Iterator[Filters]:
    """Yield filters for the rows that the answers rest on."""
    middle = {(each.run.id, each.radius) for each in experiment.certified}
    upper = [each for each in experiment.of("smoothed_pgd") if (each.run.id, each.radius) in middle]
    clean, distances = experiment.of("clean"), experiment.of("min_distance")
    for readings in (experiment.robust, clean, distances, experiment.of("certified"), upper):
        if settings := sorted({each.setting_id for each in readings}):
            yield Filters(experiment_id=[experiment.experiment_id], setting_id=settings)
    yield Filters(experiment_id=[experiment.experiment_id], metric=["auroc", "ece"])
