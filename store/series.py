"""Result rows gathered by setting, with each figure counted once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Row, Select, func, select

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.recipes import RunSettings
from shiftproof.core.errors import InputError
from shiftproof.store.database import Database
from shiftproof.store.experiments import RUN_SETTINGS
from shiftproof.store.results import MODEL_METRICS, Filters, conditions
from shiftproof.store.spec import ALL
from shiftproof.store.tables import attempts, experiments, results, runs

MAX_ROWS = 200_000
MAX_SETTINGS = 20_000
_KEYS_PER_QUERY = 5000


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
    n: int
    ci_low: float
    ci_high: float
    warnings: list[str]


# One model's rows, by environment.
Trial = dict[str, Measured]


@dataclass(frozen=True)
class Series:
    """The rows of one `setting_id`."""

    setting_id: str
    algorithm: str
    # Those of any one of its runs and rows.
    run: RunSettings
    details: dict[str, Any]
    # By held-out domain and seed.
    trials: dict[str, dict[int, Trial]]
    # The domains that its experiments set out to hold out, whether or not their runs succeeded.
    intended: set[str]


def gather(
    database: Database, filters: Filters, metrics: Sequence[str] = MODEL_METRICS
) -> dict[Subject, list[Series]]:
    """Raises `InputError` if the filters match more than one answer should hold."""
    matching = [*conditions(filters), results.c.metric.in_(metrics)]
    query = select(results.c.setting_id, *(results.c[name] for name in Measured._fields))
    query = query.where(*matching).limit(MAX_ROWS + 1)
    counted = select(results.c.serial).where(*matching).limit(MAX_ROWS + 1).subquery()
    found: dict[str, list[Measured]] = defaultdict(list)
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
                _intended(sample.dataset, named, filters),
            )
        )
    return {subject: grouped[subject] for subject in sorted(grouped, key=_order)}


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


def _intended(dataset: str, named: list[str | list[str]], filters: Filters) -> set[str]:
    if filters.run_id or filters.model_id or filters.evaluation_id or filters.environment:
        return set()  # these pick single models or domains, and not a grid
    names = {name for each in named for name in ([each] if isinstance(each, str) else each)}
    domains = set(DATASETS[dataset].domains)
    return (domains if ALL in names else domains & names) & set(filters.held_out or domains)


def _order(subject: Subject) -> tuple[Any, ...]:
    return (
        *(subject.dataset, subject.backbone, subject.selection),
        *(subject.smoothing or "", subject.sigma or 0, subject.norm or "", subject.epsilon or 0),
        *(MODEL_METRICS.index(subject.metric), subject.radius or 0),
    )
