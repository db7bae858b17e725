"""What an experiment's finished runs have measured: as much of it as one request may read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from sqlalchemy import Connection, select

from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.catalogue.configs import (
    AttackSettings,
    CertificateSettings,
    RunSettings,
    TrainingConfig,
)
from shiftproof.core.catalogue.datasets import DATASETS, DatasetEntry
from shiftproof.core.errors import code_of
from shiftproof.core.text import numbers
from shiftproof.reporting.figures.estimates import Estimate
from shiftproof.spec.field_types import Real, Section, Text, choice, parsed
from shiftproof.spec.kinds.registry import kind_of, metric
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db.tables import Status, results, runs
from shiftproof.store.experiments.queries import find
from shiftproof.store.results.aggregation import ResultRow, aggregate
from shiftproof.store.results.queries import IMPORTED, Filters
from shiftproof.store.results.source import Store

MOST_RUNS, MOST_ROWS = 10_000, 200_000
_OF_THE_MODEL = ("dataset", "algorithm", "backbone", "held_out", "seed")
_OF_THE_NOISE = ("sigma", "smoothing")
_DRAWN = ("clean", "certified", "smoothed_pgd", "min_distance", "corrupted", *ATTACKS.names)


class Scope(Section):
    """Which runs to draw. Repeat a filter to allow several values."""

    dataset: list[Text] = Field([])
    algorithm: list[Text] = Field([])
    backbone: list[Text] = Field([])
    held_out: list[Text] = Field([])
    seed: list[Annotated[int, parsed(numbers.seed)]] = Field([])
    sigma: list[Real] = Field([], description="Of the certified runs")
    smoothing: list[Text] = Field([], description="Of the certified runs")
    epsilon: list[Real] = Field([], description="Of the attack; by default, each run's own")
    metric: Annotated[str, choice("attack", ATTACKS.names)] | None = Field(
        None, description="The attack; by default, the strongest"
    )

    @property
    def names_an_attack(self) -> bool:
        return bool(self.metric or self.epsilon)


@dataclass(frozen=True)
class Run:
    id: str
    model_id: str
    settings: RunSettings

    @property
    def recipe(self) -> TrainingConfig:
        return self.settings.model

    @property
    def key(self) -> tuple[str, str, int]:
        """The model in its place. An uploaded one has many targets and seeds."""
        return self.model_id, self.recipe.held_out, self.recipe.seed

    @property
    def epsilon(self) -> float | None:
        asked = self.settings.measure
        return asked.epsilon if isinstance(asked, AttackSettings) else None

    @property
    def certificate(self) -> CertificateSettings | None:
        """A stored model may be certified under other noise than its recipe's."""
        asked = self.settings.measure
        return asked if isinstance(asked, CertificateSettings) else None


class Reading(NamedTuple):
    """One metric of one model, on its target and on the mean of its sources."""

    run: Run
    # `run`, and the older runs that it repeats.
    asked_by: list[Run]
    metric: str
    # The ε of an attack, or the radius of a certificate.
    radius: float | None
    setting_id: str
    target: Estimate
    # None for an uploaded model whose every domain is a target.
    sources: Estimate | None
    # By role: each evaluation's id, and its number of examples.
    evaluations: Mapping[str, Mapping[str, int]]
    # By role: what always answering the commonest class would score, under any attack.
    guessing: Mapping[str, float]
    # The attack's suite is not the standard one.
    variant: bool
    # The codes of the trust warnings, in any of its environments.
    warnings: frozenset[str]
    corruption: str | None = None
    severity: int | None = None

    @property
    def source(self) -> Estimate:
        assert self.sources is not None
        return self.sources

    @property
    def gap(self) -> Estimate:
        return self.source.minus(self.target)


@dataclass
class ExperimentResults:
    store: Store
    experiment_id: str
    scope: Scope
    # By name. One that a plug-in gave may have gone.
    datasets: Mapping[str, DatasetEntry]
    runs: list[Run] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    # What a reader must know is missing.
    notes: list[str] = field(default_factory=list)
    # An import has no model, attack or outcome, and so no runs or readings here.
    imported: bool = False

    def of(self, metric: str | None) -> list[Reading]:
        """Return a metric's readings on the plain images."""
        return [each for each in self.readings if each.metric == metric and not each.corruption]

    @cached_property
    def corrupted(self) -> list[Reading]:
        """The readings on corrupted images, with no attack and under each."""
        return [each for each in self.readings if each.corruption]

    @cached_property
    def attack(self) -> str | None:
        attacks = filter(self.of, ATTACKS.names)
        return self.scope.metric or max(attacks, key=lambda n: metric(n).strength, default=None)

    @cached_property
    def robust(self) -> list[Reading]:
        """The readings under `attack`, at the ε asked for or else at each run's own."""
        return [
            each
            for each in self.of(self.attack)
            if each.radius in (self.scope.epsilon or {run.epsilon for run in each.asked_by})
        ]

    @cached_property
    def attacked(self) -> list[Reading]:
        """`robust` without ε 0, where clean accuracy would pass for robustness."""
        return [each for each in self.robust if each.radius]

    @cached_property
    def certified(self) -> list[Reading]:
        """The readings at each run's middle radius, a choice that no result has a say in.

        Not at radius 0, which certifies nothing.
        """
        return [
            each
            for each in self.of("certified")
            if (asked := each.run.certificate)
            and each.radius == asked.radii[len(asked.radii) // 2] != 0
        ]

    @property
    def threatened(self) -> list[Reading]:
        """The attacked or else certified readings that have sources, unless a filter chooses."""
        if self.scope.names_an_attack:
            return with_sources(self.attacked)
        if self.scope.sigma or self.scope.smoothing:
            return with_sources(self.certified)
        return with_sources(self.attacked or self.certified)

    @cached_property
    def clean(self) -> dict[tuple[str, str, int], Reading]:
        """The readings of clean accuracy, by `Run.key`."""
        return {run.key: each for each in self.of("clean") for run in each.asked_by}


def with_sources(readings: list[Reading]) -> list[Reading]:
    return [each for each in readings if each.sources]


def gather(store: Store, experiment_id: str, scope: Scope) -> ExperimentResults:
    experiment = ExperimentResults(
        store, experiment_id, scope, {each.name: each for each in DATASETS}
    )
    with store.database.read() as connection:
        experiment.imported = IMPORTED in find(connection, experiment_id)["spec"]
        if not experiment.imported:
            _choose_runs(connection, experiment)
            experiment.readings = list(_readings(connection, experiment))
    return experiment


def _choose_runs(connection: Connection, experiment: ExperimentResults) -> None:
    """Choose whole runs, in the grid's order, so that no mean of the sources lacks one."""
    scope = experiment.scope
    # The filters of /results know each name's other spellings.
    spelled = Filters.model_validate(scope.model_dump(include={*_OF_THE_MODEL, *_OF_THE_NOISE}))
    wanted = {name: set(values) for name, values in spelled if values}
    cells = select(runs.c.id, runs.c.model_id, runs.c.status, runs.c.settings)
    cells = cells.where(
        runs.c.experiment_id == experiment.experiment_id, runs.c.parent_id.is_(None)
    )
    rows, lacking, cut = 0, 0, False
    with connection.execute(cells.order_by(runs.c.serial)) as found:
        for cell in found:
            if not _matches(cell.settings, wanted, scope.epsilon):
                continue
            if cell.status != Status.SUCCEEDED:
                lacking += 1
                continue
            if "targets" in cell.settings["measure"]:  # a distance, which `distances` reads
                continue
            if len(experiment.runs) >= MOST_RUNS or rows >= MOST_ROWS:
                cut = True
                continue  # to count those that are lacking
            run = Run(cell.id, cell.model_id, RUN_SETTINGS.validate_python(cell.settings))
            experiment.runs.append(run)
            rows += _row_count(run.settings, experiment.datasets.get(run.recipe.dataset))
    if cut:
        experiment.notes.append(f"Only the grid's first {len(experiment.runs):,} runs are read.")
    if lacking:
        experiment.notes.append(f"Runs that have not succeeded are missing: {lacking:,}.")


def _matches(
    settings: Mapping[str, Any], wanted: Mapping[str, set[Any]], epsilons: list[float]
) -> bool:
    model, measure = settings["model"], settings["measure"]
    if "targets" in measure:
        return True
    described = model | {name: measure.get(name) for name in _OF_THE_NOISE}
    if any(described[name] not in {None, *values} for name, values in wanted.items()):
        return False
    if not epsilons or "epsilon" not in measure:
        return True
    return not {measure["epsilon"], *measure.get("epsilons", ())}.isdisjoint(epsilons)


def _row_count(run: RunSettings, entry: DatasetEntry | None) -> int:
    each = len(kind_of(run.measure).expected_rows(run.measure))
    return each * len(entry.domains) if entry else each


def _readings(connection: Connection, experiment: ExperimentResults) -> Iterator[Reading]:
    names = "metric epsilon radius role evaluation_id value ci_low ci_high n warnings"
    names += " corruption severity"
    majority = results.c.details["majority"].as_float().label("majority")
    variant = results.c.details["variant"].as_boolean().label("variant")
    by_id = {run.id: run for run in experiment.runs}
    found = aggregate(connection, [*names.split(), majority, variant], results.c.run_id.in_(by_id))
    guesses: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in (row for each in found for row in (*each.rows, *each.superseded)):
        # A run with attacks has a row for it, and a certificate has it in its details.
        if (guess := row.value if row.metric == "majority" else row.majority) is not None:
            guesses[row.run_id, row.role][row.evaluation_id] = guess
    places = {run_id: at for at, run_id in enumerate(by_id)}  # the grid's order
    for each in sorted(found, key=lambda each: places[each.rows[0].run_id]):
        first, sides = each.rows[0], {role: each.of_role(role) for role in ("target", "source")}
        if first.metric not in _DRAWN or not sides["target"]:
            continue
        run = by_id[first.run_id]
        entry = experiment.datasets.get(run.recipe.dataset)
        chance = 1 / len(entry.classes) if entry else 0.5
        yield Reading(
            run,
            [run, *(by_id[row.run_id] for row in each.superseded if row.role == "target")],
            first.metric,
            first.epsilon if first.radius is None else first.radius,
            first.setting_id,
            _mean(sides["target"]),
            _mean(sides["source"]) if sides["source"] else None,
            {role: {row.evaluation_id: row.n for row in side} for role, side in sides.items()},
            {role: fmean(guesses[run.id, role].values() or [chance]) for role in sides},
            any(row.variant for row in each.rows),
            codes(row.warnings for row in each.rows),
            first.corruption,
            first.severity,
        )


def _mean(rows: list[ResultRow]) -> Estimate:
    return Estimate.mean([Estimate(row.value, row.ci_low, row.ci_high, row.n) for row in rows])


def codes(warnings: Iterable[list[str]]) -> frozenset[str]:
    return frozenset(code_of(text) for own in warnings for text in own)
