"""Turn a spec into runs, with every default filled in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.attacks import check_epsilon
from shiftproof.core.catalogue.backbones import BACKBONES
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.names import fold, match
from shiftproof.core.catalogue.recipes import (
    AttackSettings,
    CertificateSettings,
    Recipe,
    RunSettings,
)
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.errors import InputError, about
from shiftproof.store.spec import ALL, PUBLISHED, Spec

Value = TypeVar("Value")

MAX_RUNS = 50_000


@dataclass(frozen=True)
class Plan:
    # Posting it again gives the same runs.
    spec: dict[str, Any]
    runs: list[RunSettings]


def plan(spec: Spec) -> Plan:
    """Raises `InputError`, with its field, if the spec's parts do not fit together."""
    grid = _Grid(spec)
    if grid.size() > MAX_RUNS:
        raise InputError(
            f"the grid has {grid.size():,} runs, and the limit is {MAX_RUNS:,}. "
            "Split it into several experiments."
        )
    runs = list(grid.runs())
    return Plan(grid.filled_spec(runs), runs)


class _Grid:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dataset = DATASETS[spec.dataset]
        self.held_out = list(self.dataset.domains) if spec.held_out == [ALL] else spec.held_out
        self.backbones = spec.backbone or [self.dataset.backbone]
        with about("epsilon"):
            self.epsilons = self._epsilons()
        with about("train.weights"):
            self.weights = self._weights()
        self.hparams = self._hparams()
        self.certificates = [
            self._certificate(smoothing, sigma)
            for smoothing, sigma in product(spec.smoothing, spec.sigma or [])
        ]
        # With no attacks, a run still gives clean accuracy, unless σ asks for something else.
        self.attacked = bool(spec.evaluate.attacks or not spec.sigma)

    def size(self) -> int:
        models = len(self.held_out) * len(self.backbones) * len(self.spec.seed)
        return models * sum(
            self.attacked * len(self._attacked_epsilons(algorithm))
            + len(self.certificates) * len(self._training_epsilons(algorithm))
            for algorithm in self.spec.algorithm
        )

    def runs(self) -> Iterator[RunSettings]:
        spec = self.spec
        for held_out, backbone, seed, algorithm in product(
            self.held_out, self.backbones, spec.seed, spec.algorithm
        ):
            cell = (held_out, backbone, seed, algorithm)
            for epsilon in self._attacked_epsilons(algorithm) if self.attacked else ():
                attack = AttackSettings(tuple(spec.evaluate.attacks), epsilon, spec.norm)
                yield RunSettings(self._recipe(*cell, epsilon), attack, spec.evaluate.max_examples)
            for epsilon, certificate in product(
                self._training_epsilons(algorithm), self.certificates
            ):
                recipe = self._recipe(*cell, epsilon, certificate)
                yield RunSettings(recipe, certificate, spec.certify.max_examples)

    def filled_spec(self, runs: list[RunSettings]) -> dict[str, Any]:
        """A default that differs between the runs stays unset here; each run has its own."""
        update = {"epsilon": self.epsilons, "backbone": self.backbones}
        filled = self.spec.model_copy(update=update).model_dump(mode="json")
        recipes = [run.model for run in runs]
        for name in ("steps", "batch_size", "image_size", "checkpoint_every"):
            filled["train"][name] = _shared(getattr(recipe, name) for recipe in recipes)
        tags = {tag for name, tag in self.weights.items() if BACKBONES[name].weights} or {None}
        filled["train"]["weights"] = tags.pop() if len(tags) == 1 else PUBLISHED
        names = dict.fromkeys(name for hparams in self.hparams.values() for name in hparams)
        shared = {
            name: _shared(hparams[name] for hparams in self.hparams.values() if name in hparams)
            for name in names
        }
        filled["train"]["hparams"] = {n: value for n, value in shared.items() if value is not None}
        filled["search"]["metric"] = _shared(recipe.selection_metric for recipe in recipes)
        if radii := _shared(certificate.radii for certificate in self.certificates):
            filled["certify"]["radii"] = list(radii)
        return filled

    def _recipe(
        self,
        held_out: str,
        backbone: str,
        seed: int,
        algorithm: str,
        epsilon: float,
        noise: CertificateSettings | None = None,
    ) -> Recipe:
        train, uses_epsilon = self.spec.train, self._uses_epsilon(algorithm)
        return Recipe(
            dataset=self.dataset.name,
            held_out=held_out,
            algorithm=algorithm,
            backbone=backbone,
            weights=self.weights[backbone],
            seed=seed,
            steps=train.steps or self.dataset.steps or ALGORITHMS[algorithm].steps,
            batch_size=train.batch_size or self.dataset.batch_size,
            image_size=train.image_size or self.dataset.image_size,
            checkpoint_every=train.checkpoint_every or self.dataset.checkpoint_every,
            hparams=self.hparams[algorithm],
            selection=self.spec.search.selection,
            selection_metric=self._metric(algorithm),
            epsilon=epsilon if uses_epsilon else None,
            norm=self.spec.norm if uses_epsilon else None,
            sigma=noise.sigma if noise else None,
            smoothing=noise.smoothing if noise else None,
        )

    def _metric(self, algorithm: str) -> str:
        default = "robust" if ALGORITHMS[algorithm].adversarial else "clean"
        return self.spec.search.metric or default

    def _uses_epsilon(self, algorithm: str) -> bool:
        return ALGORITHMS[algorithm].adversarial or self._metric(algorithm) == "robust"

    def _training_epsilons(self, algorithm: str) -> list[float]:
        """Where nothing depends on ε, one run stands for them all."""
        return self.epsilons if self._uses_epsilon(algorithm) else self.epsilons[:1]

    def _attacked_epsilons(self, algorithm: str) -> list[float]:
        return self.epsilons if self.spec.evaluate.attacks else self._training_epsilons(algorithm)

    def _epsilons(self) -> list[float]:
        if self.spec.epsilon is None and self.spec.norm != "linf":
            raise InputError(f"{self.spec.norm} has no default radius. Give one, such as 0.5.")
        given = self.spec.epsilon or [self.dataset.epsilon]
        return [check_epsilon(epsilon, self.spec.norm) for epsilon in given]

    def _weights(self) -> dict[str, str | None]:
        """Each backbone's tag. One with no pretrained weights starts at random."""
        asked = self.spec.train.weights
        chosen: dict[str, str | None] = dict.fromkeys(self.backbones)
        if asked is None:
            return chosen
        published = fold(asked) == PUBLISHED
        for name in self.backbones:
            if tags := BACKBONES[name].weights:
                chosen[name] = tags[0] if published else match(f"{name} tag", asked, tags)
        if not published and not any(chosen.values()):
            pretrained = [entry.name for entry in BACKBONES if entry.weights]
            raise InputError(
                f"{', '.join(self.backbones)} has no pretrained weights. Leave the field out, or "
                f"set backbone to one of: {', '.join(pretrained)}."
            )
        return chosen

    def _hparams(self) -> dict[str, dict[str, float]]:
        """Each algorithm's values. A given one goes to the algorithms that have it."""
        entries = [ALGORITHMS[name] for name in self.spec.algorithm]
        known = {each.name: None for entry in entries for each in entry.hyperparameters}
        given: dict[str, object] = {}
        for spelling, value in self.spec.train.hparams.items():
            with about("train.hparams"):
                name = match("hyperparameter", spelling, list(known))
                if name in given:
                    raise InputError(f"{name} is given twice. Keep one.")
            given[name] = value
        values: dict[str, dict[str, float]] = {entry.name: {} for entry in entries}
        for entry in entries:
            for each in entry.hyperparameters:
                with about(f"train.hparams.{each.name}"):
                    value = given.get(each.name, each.default_for(self.dataset.digits))
                    values[entry.name][each.name] = each.check(value)
        return values

    def _certificate(self, smoothing: str, sigma: float) -> CertificateSettings:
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


def _shared(values: Iterable[Value]) -> Value | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
