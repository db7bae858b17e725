"""The cells of a spec's grid on one dataset, and the run that each stands for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.attacks import check_epsilon
from shiftproof.core.catalogue.configs import RunSettings, TrainingConfig
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.search import BATCH_SIZE, LEAVE_ONE_OUT, hyperparameters, searchable
from shiftproof.core.errors import InputError, about
from shiftproof.spec import train_defaults
from shiftproof.spec.kinds.base import Epsilons
from shiftproof.spec.kinds.registry import KINDS
from shiftproof.spec.schema import ALL, Spec


class Cell(NamedTuple):
    dataset: str
    held_out: str
    backbone: str
    seed: int
    algorithm: str
    kind: str
    # None where the run does not depend on it.
    epsilon: float | None
    smoothing: str | None
    sigma: float | None


class Grid:
    """The runs of a spec that trains its models."""

    def __init__(self, spec: Spec, dataset: DatasetEntry) -> None:
        self.spec = spec
        self.dataset = dataset
        named = [name for name in spec.held_out if name in dataset.domains]
        self.held_out = list(dataset.domains) if spec.held_out == [ALL] else named
        self.backbones = spec.backbone or [dataset.backbone]
        self.algorithms = spec.algorithm
        with about("epsilon"):
            self.epsilons = self._epsilons()
        given = train_defaults.given_hparams(spec)
        self._hparams = {
            (name, backbone): {
                each.name: given.get(each.name, each.default)
                for each in hyperparameters(name, dataset, backbone)
            }
            for name, backbone in product(spec.algorithm, self.backbones)
        }
        self._fixed = {*given, *([BATCH_SIZE] if spec.train.batch_size else [])}
        self.defaults = cache(partial(train_defaults.defaults, dataset))
        self._kinds = {kind.name: kind for kind in KINDS if kind.scope == "model"}
        self._config = cache(lambda kind, *point: self._kinds[kind].config(spec, *point))

    def size(self) -> int:
        models = len(self.held_out) * len(self.backbones) * len(self.spec.seed)
        return models * sum(prod(map(len, axes)) for axes in self._axes())

    def trainings_per_run(self) -> int:
        folds = len(self.dataset.domains) - 1 if self.spec.search.selection == LEAVE_ONE_OUT else 1
        return self.spec.search.draws * folds

    def cells(self) -> Iterator[Cell]:
        evaluations = [each for axes in self._axes() for each in product(*axes)]
        for model in product([self.dataset.name], self.held_out, self.backbones, self.spec.seed):
            yield from (Cell._make(model + each) for each in evaluations)

    def _axes(self) -> Iterator[list[Sequence[Any]]]:
        """Yield the axes from `algorithm` to `sigma`, for each algorithm and kind of evaluation."""
        for algorithm, kind in product(self.algorithms, self._kinds.values()):
            # Where nothing depends on ε, one run stands for them all.
            trained_at: Epsilons = self.epsilons if self._uses_epsilon(algorithm) else [None]
            yield [[algorithm], [kind.name], *kind.axes(self.spec, self.epsilons, trained_at)]

    def run(self, cell: Cell, weights: Mapping[str, str | None]) -> RunSettings:
        spec, recipe = self.spec, self._recipe(cell, weights[cell.backbone])
        train_defaults.require_trainable(recipe, self.dataset)
        free = (
            searchable(cell.algorithm, cell.dataset, cell.backbone) if spec.search.draws > 1 else ()
        )
        searched = tuple(each.name for each in free if each.name not in self._fixed)
        search = {"draws": spec.search.draws, "searched": searched, "halving": spec.search.halving}
        return self._evaluating(cell, recipe, **search)

    def _evaluating(self, cell: Cell, recipe: TrainingConfig, **further: Any) -> RunSettings:
        epsilon = self.epsilons[0] if cell.epsilon is None else cell.epsilon
        config = self._config(cell.kind, epsilon, cell.smoothing, cell.sigma)
        return RunSettings(
            recipe, config, **self._kinds[cell.kind].sample_sizes(self.spec), **further
        )

    def _recipe(self, cell: Cell, weights: str | None) -> TrainingConfig:
        train, uses_epsilon = self.spec.train, self._uses_epsilon(cell.algorithm)
        usual = self.defaults(cell.backbone)
        return TrainingConfig(
            dataset=cell.dataset,
            held_out=cell.held_out,
            algorithm=cell.algorithm,
            backbone=cell.backbone,
            weights=weights,
            seed=cell.seed,
            steps=train.steps or usual.steps or ALGORITHMS[cell.algorithm].steps,
            batch_size=train.batch_size or usual.batch_size,
            image_size=train_defaults.image_size(train.image_size, usual, cell.backbone),
            checkpoint_every=train.checkpoint_every or usual.checkpoint_every,
            hparams=self._hparams[cell.algorithm, cell.backbone],
            selection=self.spec.search.selection,
            selection_metric=self._metric(cell.algorithm),
            epsilon=cell.epsilon if uses_epsilon else None,
            norm=self.spec.norm if uses_epsilon else None,
            sigma=cell.sigma,
            smoothing=cell.smoothing,
            validation_examples=self.spec.search.max_examples,
            precision=train.precision,
            protocol=self.spec.protocol,
            augment=train_defaults.augment(train.augment, self.dataset),
        )

    def _metric(self, algorithm: str) -> str:
        default = "robust" if ALGORITHMS[algorithm].adversarial else "clean"
        return self.spec.search.metric or default

    def _uses_epsilon(self, algorithm: str) -> bool:
        return ALGORITHMS[algorithm].adversarial or self._metric(algorithm) == "robust"

    def _epsilons(self) -> list[float]:
        if self.spec.epsilon is None and self.spec.norm != "linf":
            raise InputError(f"{self.spec.norm} has no default radius. Give one, such as 0.5.")
        given = self.spec.epsilon or [self.dataset.epsilon]
        return [check_epsilon(epsilon, self.spec.norm) for epsilon in given]
