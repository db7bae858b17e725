"""Which splits a recipe trains on, and which it scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import PUBLISHED, TrainingConfig
from shiftproof.core.catalogue.search import LEAVE_ONE_OUT, ORACLE
from shiftproof.core.datasets.base import Dataset, Split
from shiftproof.core.datasets.partition import Indices
from shiftproof.core.errors import InputError
from shiftproof.core.images.examples import split_fingerprint


@dataclass(frozen=True)
class TrainingSplits:
    classes: int
    training: list[Split]
    validation: list[Split]
    # Of domains that are not trained on. Their scores change no weight.
    watched: list[Split]
    first_watched_step: int = 0

    @classmethod
    def of(cls, recipe: TrainingConfig, dataset: Dataset) -> Self:
        classes = len(dataset.contents.classes)
        used = [name for name in dataset.sources if name != recipe.left_out]
        parts = {name: dataset.partition(name, recipe.protocol) for name in used}
        fitted = {name: each.training for name, each in parts.items() if len(each.training)}
        training = [dataset.split(*each) for each in fitted.items()]
        if len(training) < max(1, min(len(used), ALGORITHMS[recipe.algorithm].min_sources)):
            raise InputError(
                f"{len(training)} of the sources have images in the split train, too few for "
                f"{recipe.algorithm}. Hold out another domain, or choose another algorithm."
            )

        def sampled(indices: Mapping[str, Indices]) -> list[Split]:
            splits = (dataset.split(*each) for each in indices.items() if len(each[1]))
            return [split.sample(recipe.validation_examples) for split in splits]

        def unseen(name: str, indices: Indices) -> dict[str, Indices]:
            """Drop the examples whose group is trained on."""
            if recipe.protocol == PUBLISHED:
                return {name: indices}
            return {name: indices[~dataset.share_a_group(name, indices, fitted)]}

        if recipe.left_out is not None:
            # Both are scored, since the fold also serves the run that swaps their roles.
            absent = sorted((recipe.held_out, recipe.left_out))
            folds = sampled({n: dataset.partition(n, recipe.protocol).training for n in absent})
            _require_among(folds, recipe.left_out, LEAVE_ONE_OUT)
            return cls(classes, training, [], folds)
        watched = []
        if recipe.selection == ORACLE:
            target = dataset.partition(recipe.held_out, recipe.protocol)
            watched = sampled({recipe.held_out: target.oracle})
            _require_among(watched, recipe.held_out, ORACLE)
        validation = [
            split for name in fitted for split in sampled(unseen(name, parts[name].validation))
        ]
        return cls(classes, training, validation, watched, recipe.steps - 1)

    def unseen(self, step: int) -> list[Split]:
        return self.watched if step >= self.first_watched_step else []

    def fingerprints(self, protocol: str) -> list[str]:
        """Return the fingerprints of the domains that are read, and of their groups and splits."""
        domains = [split.domain for split in (*self.training, *self.watched)]
        divisions = (split_fingerprint(each.groups, each.roles) for each in domains)
        own = [each.fingerprint for each in domains]
        return own if protocol == PUBLISHED else [*own, *filter(None, divisions)]


def _require_among(splits: list[Split], name: str, selection: str) -> None:
    if not any(split.domain.name == name for split in splits):
        raise InputError(
            f"the groups or the split of {name} leave {selection} no images of it to select on. "
            "Leave search.selection out."
        )
