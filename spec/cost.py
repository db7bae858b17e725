"""Estimate a run's arithmetic and storage from its settings, with no network built."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import ceil

from shiftproof.core.catalogue.attacks import GRADIENT_COST, VALIDATION_ATTACK_STEPS
from shiftproof.core.catalogue.backbones import BACKBONES, BackboneEntry
from shiftproof.core.catalogue.configs import PUBLISHED, RunSettings, TrainingConfig
from shiftproof.core.catalogue.dataset_entry import smaller_split
from shiftproof.core.catalogue.search import LEAVE_ONE_OUT, is_sweep, rounds
from shiftproof.spec.kinds.registry import kind_of

# What a device sustains in a second: two cores as measured, and a guess for a GPU.
CPU_FLOPS, GPU_FLOPS = 3e11, 5e12
# Reading and augmenting an image takes time too, which is most of it for a tiny network.
_HANDLING_FLOPS = 5e6
# What is left of a ResNet without its last stage.
_SHALLOW_FLOPS, _SHALLOW_BYTES = 0.8, 0.3


@dataclass(frozen=True)
class CostEstimator:
    """Rough costs on one dataset. They forecast time and room, and bear on no result."""

    # Each domain's number of images.
    domains: Mapping[str, int]
    # Of one forward pass through an uploaded model.
    upload_flops: float | None = None

    def training(self, recipe: TrainingConfig, steps: int | None = None) -> float:
        """Return the floating-point operations of one training, with its validation."""
        steps = steps or recipe.steps
        sources = [n for n in recipe.sources_among(self.domains) if n != recipe.left_out]
        held_back = (self._held_back(recipe, name) for name in sources)
        validated = sum(min(size, recipe.validation_examples or size) for size in held_back)
        attack = VALIDATION_ATTACK_STEPS * GRADIENT_COST * (recipe.selection_metric == "robust")
        passes = steps * recipe.batch_size * len(sources) * recipe.gradients * GRADIENT_COST
        passes += ceil(1 + steps / recipe.checkpoint_every) * validated * (1 + attack)
        return passes * self._forward(recipe)

    def own_training(self, run: RunSettings) -> float:
        """Return the operations of the trainings that a run does not leave to its draws."""
        if not run.trains:
            return 0
        if not is_sweep(run) or run.model.selection == LEAVE_ONE_OUT:
            return self.training(run.model)
        return sum(draws * self.training(run.model, steps) for steps, draws in rounds(run)[1:])

    def measuring(self, run: RunSettings) -> float:
        """Return the operations of a run's evaluations."""
        return sum(self.samples(run).values()) * kind_of(run.measure).cost(run) * self._of(run)

    def outcome_bytes(self, run: RunSettings) -> int:
        return sum(kind_of(run.measure).stored_bytes(run, n) for n in self.samples(run).values())

    def samples(self, run: RunSettings) -> dict[str, int]:
        """Return how many images the run scores in each environment."""
        recipe = run.model
        if kind_of(run.measure).scope == "dataset":
            sizes = dict(self.domains)
        elif run.given and run.given.uploaded:
            names = {recipe.held_out, *run.given.sources}
            sizes = {name: size for name, size in self.domains.items() if name in names}
        else:
            sizes = {n: self._held_back(recipe, n) for n in recipe.sources_among(self.domains)}
            target = self.domains.get(recipe.held_out, 0)
            sizes[recipe.held_out] = target - smaller_split(target)
        return {name: min(size, run.sample_size(name) or size) for name, size in sizes.items()}

    def _held_back(self, recipe: TrainingConfig, source: str) -> int:
        size = smaller_split(self.domains.get(source, 0))
        return size if recipe.protocol == PUBLISHED else size // 2

    def _of(self, run: RunSettings) -> float:
        if run.given and self.upload_flops:
            return self.upload_flops + _HANDLING_FLOPS
        return self._forward(run.model)

    def _forward(self, recipe: TrainingConfig) -> float:
        pixels = (recipe.resolution or recipe.image_size) ** 2
        share = _SHALLOW_FLOPS if recipe.stages == 3 else 1
        return _sized(recipe.backbone).flops_per_pixel * pixels * share + _HANDLING_FLOPS


def weight_bytes(recipe: TrainingConfig) -> int:
    """Return the size of a trained model's file."""
    return int(_sized(recipe.backbone).weight_bytes * (_SHALLOW_BYTES if recipe.stages == 3 else 1))


@cache
def _sized(backbone: str) -> BackboneEntry:
    """Return the entry that has this network's size. An unknown one counts as a ResNet-50."""
    architecture = backbone.rpartition(":")[2].partition(".")[0]
    return BACKBONES[architecture if architecture in BACKBONES.built_in else "resnet50"]
