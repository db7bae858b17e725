"""The cells of a spec's grid on one dataset, and the run that each stands for."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.attacks import check_epsilon
from shiftproof.core.catalogue.configs import (
    AttackSettings,
    CertificateSettings,
    RunSettings,
    TrainingConfig,
)
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.search import BATCH_SIZE, LEAVE_ONE_OUT, hyperparameters, searchable
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.errors import InputError, about
from shiftproof.spec import train_defaults
from shiftproof.spec.schema import ALL, ATTACKED, CERTIFIED, Spec


class Cell(NamedTuple):
    dataset: str
    held_out: str
    backbone: str
    seed: int
    algorithm: str
    # None where the run does not depend on it.
    epsilon: float | None
    smoothing: str | None = None
    sigma: float | None = None

    @property
    def kind(self) -> str:
        return ATTACKED if self.sigma is None else CERTIFIED


class Grid:
    def __init__(self, spec: Spec, dataset: DatasetEntry) -> None:
        self.spec = spec
        self.dataset = dataset
        named = [name for name in spec.held_out if name in dataset.domains]
        self.held_out = list(dataset.domains) if spec.held_out == [ALL] else named
        self.backbones = spec.backbone or [dataset.backbone]
        with about("epsilon"):
            self.epsilons = self._epsilons()
        with about("evaluate.epsilons"):
            self._further = self._further_epsilons()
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
        self._certificate = cache(self._checked_certificate)
        # With no attacks, a run still gives clean accuracy, unless σ asks for something else.
        self._attacked = bool(spec.evaluate.attacks or not spec.sigma)

    def size(self) -> int:
        spec = self.spec
        models = len(self.held_out) * len(self.backbones) * len(spec.seed)
        twins = len(spec.smoothing) * len(spec.sigma or [])
        return models * sum(
            self._attacked * len(self._attacked_epsilons(algorithm))
            + twins * len(self._training_epsilons(algorithm))
            for algorithm in spec.algorithm
        )

    def trainings_per_run(self) -> int:
        folds = len(self.dataset.domains) - 1 if self.spec.search.selection == LEAVE_ONE_OUT else 1
        return self.spec.search.draws * folds

    def cells(self) -> Iterator[Cell]:
        spec = self.spec
        for held_out, backbone, seed, algorithm in product(
            self.held_out, self.backbones, spec.seed, spec.algorithm
        ):
            model = (self.dataset.name, held_out, backbone, seed, algorithm)
            for epsilon in self._attacked_epsilons(algorithm) if self._attacked else ():
                yield Cell(*model, epsilon)
            for twin in product(
                self._training_epsilons(algorithm), spec.smoothing, spec.sigma or []
            ):
                yield Cell(*model, *twin)

    def run(self, cell: Cell, weights: Mapping[str, str | None]) -> RunSettings:
        spec, recipe = self.spec, self._recipe(cell, weights[cell.backbone])
        train_defaults.require_trainable(recipe, self.dataset)
        free = (
            searchable(cell.algorithm, cell.dataset, cell.backbone) if spec.search.draws > 1 else ()
        )
        searched = tuple(each.name for each in free if each.name not in self._fixed)
        search = {"draws": spec.search.draws, "searched": searched, "halving": spec.search.halving}
        return self._asking(cell, recipe, **search)

    def _asking(self, cell: Cell, recipe: TrainingConfig, **further: Any) -> RunSettings:
        spec, asked = self.spec, self.spec.evaluate
        if cell.sigma is not None:
            certificate = self._certificate(str(cell.smoothing), cell.sigma)
            return RunSettings(recipe, certificate, spec.certify.max_examples, **further)
        epsilon = self.epsilons[0] if cell.epsilon is None else cell.epsilon
        attack = AttackSettings(tuple(asked.attacks), epsilon, spec.norm, self._further)
        sources = asked.max_source_examples
        return RunSettings(
            recipe, attack, asked.max_examples, max_source_examples=sources, **further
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

    def _training_epsilons(self, algorithm: str) -> list[float] | list[None]:
        """Where nothing depends on ε, one run stands for them all."""
        return self.epsilons if self._uses_epsilon(algorithm) else [None]

    def _attacked_epsilons(self, algorithm: str) -> list[float] | list[None]:
        return self.epsilons if self.spec.evaluate.attacks else self._training_epsilons(algorithm)

    def _epsilons(self) -> list[float]:
        if self.spec.epsilon is None and self.spec.norm != "linf":
            raise InputError(f"{self.spec.norm} has no default radius. Give one, such as 0.5.")
        given = self.spec.epsilon or [self.dataset.epsilon]
        return [check_epsilon(epsilon, self.spec.norm) for epsilon in given]

    def _further_epsilons(self) -> tuple[float, ...]:
        asked = self.spec.evaluate
        if asked.epsilons and not asked.attacks:
            raise InputError("there is no attack to run at these radii. List one in attacks.")
        return tuple(sorted({check_epsilon(epsilon, self.spec.norm) for epsilon in asked.epsilons}))

    def _checked_certificate(self, smoothing: str, sigma: float) -> CertificateSettings:
        entry, asked = SMOOTHINGS[smoothing], self.spec.certify
        with about("sigma"):
            entry.check_sigma(sigma)
        with about("certify.samples"):
            entry.ceiling(sigma, asked.samples, asked.alpha)
        with about("certify.radii"):
            radii = entry.radii(asked.radii, sigma, asked.samples, asked.alpha)
        return CertificateSettings(
            sigma, smoothing, asked.samples, asked.alpha, radii, asked.method
        )
