"""Result rows gathered by setting, with each figure counted once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Row, Select, exists, func, select

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.recipes import (
    AttackSettings,
    CertificateSettings,
    GivenModel,
    RunSettings,
)
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest
from shiftproof.store.database import Database
from shiftproof.store.experiments import RUN_SETTINGS
from shiftproof.store.results import (
    IMPORTED,
    MODEL_METRICS,
    ORIGINS,
    TRAINED,
    UPLOADED,
    Filters,
    conditions,
)
from shiftproof.store.spec import ALL
from shiftproof.store.tables import Status, attempts, experiments, results, runs

MAX_ROWS = 200_000
MAX_SETTINGS = 20_000
_KEYS_PER_QUERY = 5000
_ANYWHERE = {"held_out": None, "seed": None}


class Subject(NamedTuple):
    """What figures must share to stand in one table."""

    dataset: str
    backbone: str
    selection: str
    metric: str
    epsilon: float | None
    norm: str | None
    sigma: float | None
    smoothing: str | None
    radius: float | None
    origin: str


class Measured(NamedTuple):
    """The part of a result row that differs within a setting."""

    serial: int
    experiment_id: str
    run_id: str
    evaluation_id: str
    held_out: str
    seed: int
    environment: str
    value: float
    n: int | None
    ci_low: float | None
    ci_high: float | None
    warnings: list[str]


# One model's rows, by environment.
Trial = dict[str, Measured]


@dataclass(frozen=True)
class Series:
    """The rows of one `setting_id`."""

    # Empty, as are its `trials`, if none of its runs has succeeded.
    setting_id: str
    algorithm: str
    # Those of any one of its runs and rows.
    run: RunSettings
    details: dict[str, Any]
    # By held-out domain and seed.
    trials: dict[str, dict[int, Trial]]
    # Its dataset's, in order.
    domains: list[str]
    # The domains that its experiments set out to hold out, whether or not their runs succeeded.
    intended: set[str]
    # By held-out domain: the seeds that were asked for, and whose runs have not succeeded.
    missing: dict[str, set[int]] = field(default_factory=dict)

    @property
    def upload(self) -> GivenModel | None:
        return upload_of(self.run)

    def sources(self, held_out: str) -> list[str]:
        return [
            name
            for name in (self.upload.sources if self.upload else self.domains)
            if name != held_out
        ]


class _Unfinished(NamedTuple):
    """Runs that differ only in held-out domain and seed."""

    run: RunSettings
    places: list[tuple[str, int]]


def gather(
    database: Database, filters: Filters, metrics: Sequence[str] = MODEL_METRICS
) -> dict[Subject, list[Series]]:
    """Raises `InputError` if the filters match more than one answer should hold."""
    matching = [*conditions(filters), results.c.metric.in_(metrics)]
    query = select(results.c.setting_id, *(results.c[name] for name in Measured._fields))
    query = query.where(*matching).limit(MAX_ROWS + 1)
    counted = select(results.c.serial).where(*matching).limit(MAX_ROWS + 1).subquery()
    found: dict[str, list[Measured]] = defaultdict(list)
    listed = {entry.name: list(entry.domains) for entry in DATASETS}
    with database.read() as connection:
        _require_few(connection.scalar(select(func.count()).select_from(counted)) or 0, MAX_ROWS)
        for setting_id, *measured in connection.execute(query):
            found[setting_id].append(Measured(*measured))
        _require_few(len(found), MAX_SETTINGS, "settings")
        described = select(results, runs.c.settings).join(runs, runs.c.id == results.c.run_id)
        serials = [max(row.serial for row in rows) for rows in found.values()]
        samples = list(_where_in(connection, described, results.c.serial, serials))
        ids = {row.experiment_id for rows in found.values() for row in rows}
        specs = select(experiments.c.id, experiments.c.spec["held_out"])
        asked = {row[0]: row[1] for row in _where_in(connection, specs, experiments.c.id, ids)}
        unfinished = _unfinished(connection, {*ids, *filters.experiment_id}, filters)
        domains = _domains(connection, samples, found, listed)

    grouped = defaultdict(list)
    for sample in sorted(samples, key=lambda row: row.serial):
        rows = found[sample.setting_id]
        named = [asked.get(each, []) for each in {row.experiment_id for row in rows}]
        grouped[Subject(*(getattr(sample, name) for name in Subject._fields))].append(
            Series(
                sample.setting_id,
                sample.algorithm,
                RUN_SETTINGS.validate_python(sample.settings),
                sample.details,
                _trials(rows),
                domains[sample.setting_id],
                # An import's spec lists the domains of all its sweeps together.
                _intended(domains[sample.setting_id], named * (sample.origin != IMPORTED), filters),
            )
        )
    _add_missing(grouped, unfinished)
    return {subject: grouped[subject] for subject in sorted(grouped, key=_order)}


def upload_of(run: RunSettings) -> GivenModel | None:
    return run.given if run.given and run.given.uploaded else None


def domains_of(members: Sequence[Series]) -> list[str]:
    return list(dict.fromkeys(name for each in members for name in (*each.domains, *each.missing)))


def _domains(
    connection: Connection,
    samples: list[Row[*tuple[Any, ...]]],
    found: dict[str, list[Measured]],
    listed: dict[str, list[str]],
) -> dict[str, list[str]]:
    """By setting. The rows tell, for an import and for a plug-in that has gone or changed."""
    domains, strangers = {}, []
    for sample in samples:
        seen = {row.environment for row in found[sample.setting_id]}
        known = listed.get(sample.dataset, [])
        if sample.origin != IMPORTED and seen <= set(known):
            domains[sample.setting_id] = known
        else:
            strangers.append((sample, seen))
    query = select(results.c.run_id, results.c.environment).order_by(results.c.serial)
    measured = defaultdict(list)
    run_ids = {sample.run_id for sample, _ in strangers}
    for run_id, environment in _where_in(connection, query, results.c.run_id, run_ids):
        measured[run_id].append(environment)
    for sample, seen in strangers:
        own = measured[sample.run_id]
        domains[sample.setting_id] = own if sample.origin == IMPORTED else sorted(seen.union(own))
    return domains


def data_fingerprints(database: Database, run_ids: Collection[str]) -> dict[str, str | None]:
    """Of the images that each run read, where its last attempt recorded that."""
    fingerprint = attempts.c.provenance["data_fingerprint"].as_string()
    query = select(attempts.c.run_id, fingerprint).order_by(attempts.c.number)
    with database.read() as connection:
        return {row[0]: row[1] for row in _where_in(connection, query, attempts.c.run_id, run_ids)}


def _require_few(count: int, limit: int, things: str = "rows") -> None:
    if count > limit:
        raise InputError(
            f"the filters match more than {limit:,} {things}. Narrow them, by experiment_id, "
            "dataset or metric for example."
        )


def _where_in(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: Column[Any],
    keys: Collection[Any],
) -> Iterator[Row[*tuple[Any, ...]]]:
    listed = list(keys)
    for start in range(0, len(listed), _KEYS_PER_QUERY):
        part = listed[start : start + _KEYS_PER_QUERY]
        yield from connection.execute(query.where(column.in_(part)))


def _trials(rows: list[Measured]) -> dict[str, dict[int, Trial]]:
    """Of runs that repeat a setting, domain and seed, the newest stands for them all."""
    trials: dict[str, dict[int, Trial]] = {}
    newest: dict[tuple[str, int], str] = {}
    for row in sorted(rows, key=lambda row: -row.serial):
        if newest.setdefault((row.held_out, row.seed), row.run_id) == row.run_id:
            trials.setdefault(row.held_out, {}).setdefault(row.seed, {})[row.environment] = row
    return trials


def _unfinished(connection: Connection, ids: set[str], filters: Filters) -> list[_Unfinished]:
    if _picks_models(filters):
        return []
    query = select(runs.c.settings).where(runs.c.status != Status.SUCCEEDED)
    query = query.where(runs.c.parent_id.is_(None), ~exists().where(results.c.run_id == runs.c.id))
    query = query.order_by(runs.c.serial).limit(MAX_ROWS + 1)
    wanted = {name: set(getattr(filters, name)) for name in ("algorithm", "held_out", "seed")}
    wanted["epsilon"] = set(filters.train_epsilon)
    found: dict[str, _Unfinished] = {}
    for count, (settings,) in enumerate(_where_in(connection, query, runs.c.experiment_id, ids), 1):
        _require_few(count, MAX_ROWS, "unfinished runs")
        model = settings["model"]
        if all(model[name] in values for name, values in wanted.items() if values):
            if (key := repr(settings | {"model": model | _ANYWHERE})) not in found:
                found[key] = _Unfinished(RUN_SETTINGS.validate_python(settings), [])
            found[key].places.append((model["held_out"], model["seed"]))
    return list(found.values())


def _add_missing(grouped: dict[Subject, list[Series]], unfinished: list[_Unfinished]) -> None:
    """The runs that fail may be the poor ones, so those that are left can flatter."""
    lines: dict[Subject, dict[str, list[Series]]] = {}
    added = 0
    for run, places in unfinished:
        line = _line(run)
        for subject in filter(grouped.__contains__, _subjects(run)):
            if subject not in lines:
                lines[subject] = defaultdict(list)
                for series in grouped[subject]:
                    lines[subject][_line(series.run)].append(series)
            if not (own := lines[subject][line]):
                _require_few(added := added + 1, MAX_ROWS, "unfinished settings")
                own.append(Series("", run.model.algorithm, run, {}, {}, [], set()))
                grouped[subject] += own
            for series in own:
                for held_out, seed in places:
                    if seed not in series.trials.get(held_out, {}):  # else another run has made it
                        series.missing.setdefault(held_out, set()).add(seed)


def _line(run: RunSettings) -> str:
    """Within a subject, it stands for the `setting_id`, which only a finished run has."""
    asked = run.measure
    sampling = vars(asked) | {"radii": None} if isinstance(asked, CertificateSettings) else None
    upload = upload_of(run)
    model = [run.model.identifying() | _ANYWHERE, upload and upload.id]
    return digest([model, run.draws, run.max_examples, run.shortcuts, sampling])


def _subjects(run: RunSettings) -> Iterator[Subject]:
    """Those that it would give rows for."""
    recipe, asked = run.model, run.measure
    origin = UPLOADED if upload_of(run) else TRAINED
    model = (recipe.dataset, recipe.backbone, recipe.selection)
    clean = Subject(*model, "clean", None, None, None, None, None, origin)
    if isinstance(asked, AttackSettings):
        yield from (clean, clean._replace(metric="majority"))
        for attack, epsilon in product(asked.attacks, {asked.epsilon, *asked.epsilons}):
            yield clean._replace(metric=attack, epsilon=epsilon, norm=asked.norm)
    elif isinstance(asked, CertificateSettings):
        noisy = clean._replace(sigma=asked.sigma, smoothing=asked.smoothing)
        yield from (noisy._replace(metric=metric) for metric in ("abstained", "acr"))
        yield from (noisy._replace(metric="certified", radius=radius) for radius in asked.radii)


def _picks_models(filters: Filters) -> bool:
    return bool(filters.run_id or filters.model_id or filters.evaluation_id)


def _intended(known: list[str], named: list[str | list[str]], filters: Filters) -> set[str]:
    if _picks_models(filters) or filters.environment:
        return set()  # these pick single models or domains, and not a grid
    names = {name for each in named for name in ([each] if isinstance(each, str) else each)}
    domains = set(known)
    return (domains if ALL in names else domains & names) & set(filters.held_out or domains)


def _order(subject: Subject) -> tuple[Any, ...]:
    return (
        *(subject.dataset, ORIGINS.index(subject.origin), subject.backbone, subject.selection),
        *(subject.smoothing or "", subject.sigma or 0, subject.norm or "", subject.epsilon or 0),
        *(MODEL_METRICS.index(subject.metric), subject.radius or 0),
    )
