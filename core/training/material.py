"""Which splits a recipe trains on, and which it scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from shiftproof.core.catalogue.recipes import Recipe
from shiftproof.core.catalogue.search import ORACLE
from shiftproof.core.datasets.base import Dataset, Split


@dataclass(frozen=True)
class Material:
    classes: int
    training: list[Split]
    validation: list[Split]
    # Of domains that are not trained on. Their scores change no weight.
    watched: list[Split]
    first_watched_step: int = 0

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset) -> Self:
        classes = len(dataset.contents.classes)
        splits = [dataset.splits(name) for name in dataset.sources if name != recipe.left_out]
        training = [larger for larger, _ in splits]

        def sampled(scored: Iterable[Split]) -> list[Split]:
            return [split.sample(recipe.validation_examples) for split in scored]

        if recipe.left_out is not None:
            # Both are scored, since the fold also serves the run that swaps their roles.
            absent = sorted((recipe.held_out, recipe.left_out))
            return cls(classes, training, [], sampled(dataset.splits(name)[0] for name in absent))
        watched = [dataset.splits(recipe.held_out)[1]] if recipe.selection == ORACLE else []
        validation = sampled(smaller for _, smaller in splits)
        return cls(classes, training, validation, sampled(watched), recipe.steps - 1)

    def unseen(self, step: int) -> list[Split]:
        return self.watched if step >= self.first_watched_step else []

    @property
    def fingerprints(self) -> list[str]:
        """Of every domain that is read."""
        return [split.domain.fingerprint for split in (*self.training, *self.watched)]
