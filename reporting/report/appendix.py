"""What a reader needs to trust an experiment, and to repeat it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Select, select

from shiftproof.core.catalogue.distances import DISTANCES
from shiftproof.reporting.figures.experiment_results import ExperimentResults
from shiftproof.reporting.figures.labels import Names, uploaded
from shiftproof.reporting.report.wording import listing
from shiftproof.reporting.tables import Sheet
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db.tables import Status, attempts, results, runs
from shiftproof.store.queue.attempts import Ending

_MOST_UNFINISHED = 40
_MOST_NAMED, _MOST_TEXTS, _MOST_READ, _LONGEST_TEXT = 3, 4, 2000, 600


def warnings(connection: Connection, experiment: ExperimentResults) -> list[tuple[str, str, str]]:
    """Return each warning's code and text, and where it fired. Of one kind, only the first few."""
    names = Names(experiment.runs)
    labels = {run.id: names.model(run) for run in experiment.runs}
    found = select(results.c.run_id, results.c.warnings).order_by(results.c.serial)
    distances = _distance_rows(found, experiment).add_columns(
        results.c.details["label"].as_string()
    )
    rows = [
        *(
            (labels[run], own)
            for run, own in connection.execute(found.where(results.c.run_id.in_(labels)))
        ),
        *((label, own) for _, own, label in connection.execute(distances)),
    ]
    kinds: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for label, own in rows:
        for warning in own:
            code, _, text = warning.partition(":")
            kinds[code][text.strip()][label] = None
    listed = []
    for code, texts in kinds.items():
        found_in = [(_short(text), list(places)) for text, places in texts.items()]
        if rest := [place for _, places in found_in[_MOST_TEXTS:] for place in places]:
            others = "also with other figures, which the result rows have"
            found_in[_MOST_TEXTS:] = [(others, list(dict.fromkeys(rest)))]
        for text, places in found_in:
            more = [f"{len(places) - _MOST_NAMED:,} more"] * (len(places) > _MOST_NAMED)
            listed.append((code, text, " · ".join(places[:_MOST_NAMED] + more)))
    return listed


def _distance_rows(
    query: Select[*tuple[Any, ...]], experiment: ExperimentResults
) -> Select[*tuple[Any, ...]]:
    own = results.c.experiment_id == experiment.experiment_id
    return query.where(own, results.c.metric.in_(DISTANCES)).limit(_MOST_READ)


def unfinished(connection: Connection, experiment_id: str) -> list[tuple[str, str, str]]:
    """Return the first runs that have not succeeded, the failed ones before the rest."""
    query = select(runs.c.settings, runs.c.status, runs.c.error)
    query = query.where(runs.c.experiment_id == experiment_id, runs.c.parent_id.is_(None))
    query = query.where(runs.c.status != Status.SUCCEEDED)
    query = query.order_by(runs.c.status != Status.FAILED, runs.c.serial).limit(_MOST_UNFINISHED)
    return [
        (_described(settings), status, _short(error or ""))
        for settings, status, error in connection.execute(query)
    ]


def _described(settings: Mapping[str, Any]) -> str:
    run = RUN_SETTINGS.validate_python(settings)
    kind = kind_of(run.measure)
    if kind.scope == "dataset":
        return f"{run.model.dataset}; {kind.label(run.measure)}"
    text = (run.given and run.given.name) or run.model.algorithm
    text += ", {backbone}, seed {seed}; {dataset}, held out {held_out}".format_map(vars(run.model))
    return f"{text}; {kind.label(run.measure)}"


def provenance(connection: Connection, experiment_id: str) -> list[tuple[str, list[str]]]:
    """Every value that its successful attempts recorded. Host names stay out of a shared file."""
    query = select(attempts.c.provenance, runs.c.dataset).join(runs, runs.c.id == attempts.c.run_id)
    query = query.where(attempts.c.experiment_id == experiment_id)
    query = query.where(attempts.c.outcome == Ending.SUCCEEDED).order_by(attempts.c.serial)
    facts: dict[str, dict[str, None]] = defaultdict(dict)
    for recorded, dataset in connection.execute(query.execution_options(yield_per=1000)):
        known = recorded or {}
        if fingerprint := known.get("data_fingerprint"):
            facts[f"Fingerprint of {dataset}"][fingerprint] = None
        if device := known.get("device"):
            facts["Device"][", ".join(f"{name} {value}" for name, value in device.items())] = None
        for name, version in known.get("versions", {}).items():
            facts[name][version] = None
    return [(name, list(facts[name])) for name in sorted(facts)]


def models(experiment: ExperimentResults) -> Sheet:
    names = Names(experiment.runs)
    lines = {
        run.model_id: [
            names.method(run, noise=False) if uploaded([run]) else names.model(run),
            run.model_id,
        ]
        for run in experiment.runs
    }
    return listing("Models", ["Model", "Id"], list(lines.values()))


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
