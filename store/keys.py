"""Names for work that need no decoded image, so that the API can tell what is the same work.

They order the queue and answer dry runs. Only a worker, which reads the images, decides on reuse.
"""

from collections.abc import Callable

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.recipes import (
    MEASURING_VERSION,
    TRAINING_VERSION,
    Recipe,
    RunSettings,
)
from shiftproof.core.catalogue.search import ORACLE
from shiftproof.core.hashing import digest

# `Contents.outline` of the recipe's dataset.
Outline = Callable[[str], str]


def training_key(recipe: Recipe) -> str:
    return digest(recipe.identifying())


def measuring_key(run: RunSettings) -> str:
    """Equal for runs that may turn out to ask the same of the same model."""
    return digest([run.model.identifying(), run.question])


def training_lookup(recipe: Recipe, outline: Outline) -> str:
    reads_target = recipe.left_out is not None or recipe.selection == ORACLE
    domains = DATASETS[recipe.dataset].domains
    outlines = [outline(name) for name in domains if reads_target or name != recipe.held_out]
    return digest([TRAINING_VERSION, recipe.identifying(), outlines])


def evaluation_lookup(model_id: str, run: RunSettings, domain: str, outline: Outline) -> str:
    sample = [domain, outline(domain), run.max_examples]
    return digest([MEASURING_VERSION, model_id, sample, run.question])
