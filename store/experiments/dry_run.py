"""What a plan would find done already, judged by the data's file names and sizes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, RowMapping, Table, select

from shiftproof.core.analysis.halving import successive_halving
from shiftproof.core.analysis.selection import Candidate, Curve, ranked, read_curve
from shiftproof.core.catalogue.configs import DistanceSettings, RunSettings, TrainingConfig
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.search import LEAVE_ONE_OUT, is_sweep, rounds, trainings
from shiftproof.core.hashing import digest
from shiftproof.spec.cache_keys import LookupKeys
from shiftproof.spec.cost import CostEstimator, weight_bytes
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Readiness, curves, distances, evaluations, models
from shiftproof.store.experiments.pace import Cost
from shiftproof.store.models.feature_models import require_models

_KEYS_PER_QUERY = 500


@dataclass(frozen=True)
class PlannedTraining:
    recipe: TrainingConfig
    # It is stored, or an earlier run of the same plan makes it.
    reused: bool
    model_id: str | None
    # How it diverged before.
    error: str | None


@dataclass(frozen=True)
class DryRunEntry:
    settings: RunSettings
    children: list[PlannedTraining]
    # How many trainings it would make, and how many it would find made.
    new: int
    found: int
    model_id: str | None
    # The environments whose measurement is stored.
    measured: list[str]
    # Set if every draw is known to diverge.
    error: str | None
    # Of the work that is not stored yet.
    cost: Cost
    bytes: int


def plan_reuse(
    database: Database,
    runs: Sequence[RunSettings],
    contents: Mapping[str, Contents],
    costs: Mapping[str, CostEstimator],
) -> list[DryRunEntry]:
    require_models(database, runs)
    with database.read() as connection:
        runner = _DryRunner(connection, contents, costs)
        return runner.runs(runs)


class _DryRunner:
    def __init__(
        self,
        connection: Connection,
        contents: Mapping[str, Contents],
        costs: Mapping[str, CostEstimator],
    ) -> None:
        self._connection = connection
        self._costs = costs
        self._keys_by_dataset = {name: LookupKeys(each) for name, each in contents.items()}
        self._stored: dict[str, RowMapping] = {}
        self._planned: set[str] = set()

    def runs(self, runs: Sequence[RunSettings]) -> list[DryRunEntry]:
        recipes = [[(self._lookup(each), each) for each in trainings(run)] for run in runs]
        self._load(lookup for listed in recipes for lookup, _ in listed)
        return [self._run(run, listed) for run, listed in zip(runs, recipes, strict=True)]

    def _run(self, run: RunSettings, recipes: list[tuple[str, TrainingConfig]]) -> DryRunEntry:
        if run.given:
            measured = self._measured(run, run.given.id)
            cost, size = self._left_to_do(run, [], [], measured)
            return DryRunEntry(run, [], 0, 0, run.given.id, measured, None, cost, size)
        made = [
            PlannedTraining(
                recipe, self._reuses(lookup), self._model_id(lookup), self._error(lookup)
            )
            for lookup, recipe in recipes
        ]
        reuses = [each.reused for each in made]
        candidates = self._ranked(recipes)
        if run.halving:
            candidates = self._halved(run, candidates, reuses)
        winner = self._lookup(candidates[0].recipe) if candidates else None
        if run.model.selection == LEAVE_ONE_OUT:
            # Until the folds are there, all that is known of their winner is that it is theirs.
            final = winner or digest([run.model.held_out, [lookup for lookup, _ in recipes]])
            self._load([winner] if winner else [])
            reuses.append(self._reuses(final))
        if winner in self._stored and self._stored[winner].get("status") == Readiness.DISCARDED:
            # It lost another search, so it is trained once more.
            again = self._reuses(digest([winner, "again"]))
            reuses = [*reuses, again] if is_sweep(run) else [again]
        model_id = self._model_id(winner) if winner else None
        if isinstance(run.measure, DistanceSettings):
            measured = self._measured_distances(run, run.measure.targets)
        else:
            measured = self._measured(run, model_id) if model_id else []
        children = made if is_sweep(run) else []
        errors = {each.recipe.draw: each.error for each in made if each.error}
        error = errors[0] if len(errors) == run.draws else None
        counts = reuses.count(False), sum(reuses)
        cost, size = self._left_to_do(run, [recipe for _, recipe in recipes], reuses, measured)
        return DryRunEntry(run, children, *counts, model_id, measured, error, cost, size)

    def _left_to_do(
        self, run: RunSettings, first: list[TrainingConfig], reuses: list[bool], measured: list[str]
    ) -> tuple[Cost, int]:
        """Return the new work's cost and bytes. `reuses` is of `first`, and any later trainings."""
        costs, later = self._costs[run.model.dataset], reuses[len(first) :]
        new = [recipe for recipe, reused in zip(first, reuses, strict=False) if not reused]
        training = sum(map(costs.training, new))
        if later:
            own = costs.own_training(run) or costs.training(run.model)
            training += own * later.count(False) / len(later)
        share = max(0, 1 - len(measured) / len(costs.samples(run)))
        size = share * costs.outcome_bytes(run) + (not all(reuses)) * weight_bytes(run.model)
        return Cost(1 + len(new) * is_sweep(run), training, share * costs.measuring(run)), int(size)

    def _ranked(self, recipes: list[tuple[str, TrainingConfig]]) -> list[Candidate]:
        """Rank the stored trainings. It is empty until every one is stored."""
        if not all(lookup in self._stored for lookup, _ in recipes):
            return []
        return ranked((recipe, self._curve(lookup)) for lookup, recipe in recipes)

    def _halved(
        self, run: RunSettings, first: list[Candidate], reuses: list[bool]
    ) -> list[Candidate]:
        """Return the finalists, if they are known. `reuses` gains the later rounds' trainings."""
        met: list[str] = []

        def curve_of(recipe: TrainingConfig) -> Curve | None:
            self._load([lookup := self._lookup(recipe)])
            curve = self._curve(lookup)
            met.append(lookup)
            return curve

        with suppress(KeyError):  # at the first that is not stored
            if first:
                finalists = successive_halving(run, first, curve_of).finalists
                reuses += [True] * len(met)
                return finalists
        # Until then, all that is known of the rest is that they are this search's.
        search = [self._lookup(run.model), run.draws, run.searched]
        later = range(len(met), sum(places for _, places in rounds(run)[1:]))
        reuses += [True] * len(met) + [self._reuses(digest([search, at])) for at in later]
        return []

    def _curve(self, lookup: str) -> Curve | None:
        row = self._stored[lookup]
        return None if row.get("failure") else read_curve(row["curve"])

    def _measured(self, run: RunSettings, model_id: str) -> list[str]:
        keys = self._keys_by_dataset[run.model.dataset]
        kind = kind_of(run.measure)
        steps = list(kind.steps(run.measure))[-1 if kind.steps_build_on_each_other else 0 :]
        sources = run.given.sources if run.given else run.model.sources_among(keys.sizes)
        query = select(evaluations.c.lookup).where(evaluations.c.model_id == model_id)
        stored = set(self._connection.scalars(query))
        return [
            name
            for name in keys.sizes
            if name in (run.model.held_out, *sources)
            and all(keys.evaluation(model_id, run, name, step) in stored for step in steps)
        ]

    def _measured_distances(self, run: RunSettings, targets: Sequence[str]) -> list[str]:
        lookups = {
            self._keys_by_dataset[run.model.dataset].distance(run, name): name for name in targets
        }
        stored = self._rows(distances, list(lookups))
        return [target for lookup, target in lookups.items() if lookup in stored]

    def _reuses(self, lookup: str) -> bool:
        known = lookup in self._stored or lookup in self._planned
        self._planned.add(lookup)
        return known

    def _model_id(self, lookup: str) -> str | None:
        row = self._stored.get(lookup)
        return row["id"] if row is not None and "artifact" in row else None

    def _error(self, lookup: str) -> str | None:
        row = self._stored.get(lookup)
        return None if row is None else row.get("failure")

    def _lookup(self, recipe: TrainingConfig) -> str:
        return self._keys_by_dataset[recipe.dataset].training(recipe)

    def _load(self, lookups: Iterable[str]) -> None:
        wanted = list(set(lookups))
        for start in range(0, len(wanted), _KEYS_PER_QUERY):
            for table in (curves, models):  # a later success outranks a divergence
                self._stored |= self._rows(table, wanted[start : start + _KEYS_PER_QUERY])

    def _rows(self, table: Table, lookups: list[str]) -> dict[str, RowMapping]:
        query = select(table).where(table.c.lookup.in_(lookups)).order_by(table.c.created_at)
        return {row["lookup"]: row for row in self._connection.execute(query).mappings()}
