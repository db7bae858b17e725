"""The training loop. It is handed the source domains only."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from statistics import fmean

import torch

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.recipes import Recipe
from shiftproof.core.certification.noise import draw_or_none, make_noise
from shiftproof.core.datasets.base import Split
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import derive_seed
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.core.progress import Progress, divide, unreported
from shiftproof.core.subject import GRADIENT_COST, seeded
from shiftproof.core.training.batches import Steps, load_steps
from shiftproof.core.training.validation import ATTACK_STEPS, validate

# Each source domain's training split and validation split.
Sources = Sequence[tuple[Split, Split]]


@dataclass(frozen=True)
class Checkpoint:
    step: int
    # The mean training loss since the checkpoint before.
    loss: float
    validation: dict[str, float]

    @property
    def score(self) -> float:
        return fmean(self.validation.values())


@dataclass(frozen=True)
class Trained:
    # Holds the selected checkpoint's weights.
    network: Classifier
    selected: Checkpoint
    curve: list[Checkpoint]


def train(
    recipe: Recipe,
    sources: Sources,
    classes: int,
    device: torch.device,
    progress: Progress = unreported,
) -> Trained:
    threat = None if recipe.epsilon is None else Threat(recipe.epsilon, str(recipe.norm))
    validation_threat = threat if recipe.selection_metric == "robust" else None
    noise = None if recipe.sigma is None else make_noise(str(recipe.smoothing), recipe.sigma)
    network = _initial_network(recipe, classes).to(device)
    kind: type[Algorithm] = resolve_name(ALGORITHMS[recipe.algorithm].implementation)
    algorithm = kind(network, recipe.hparams, threat)
    steps = Steps([split for split, _ in sources], recipe.batch_size, recipe.steps, recipe.seed)
    stretches = iter(divide(progress, _costs(recipe, sources)))

    checkpoints = iter(checkpoint_steps(recipe))
    curve: list[Checkpoint] = []
    losses: list[float] = []
    first, last, stretch = 0, next(checkpoints), next(stretches)
    for step, (images, labels) in enumerate(load_steps(steps, device)):
        images, labels = images.to(device), labels.to(device)
        network.train()
        with seeded(derive_seed("step", recipe.seed, step), device):
            loss = algorithm.update(Batch(images, labels, draw_or_none(noise, images)))
        if not loss.isfinite():
            raise ShiftproofError(
                f"The training loss became {float(loss)} at step {step}. "
                "Lower train.hparams.lr and post the spec again."
            )
        losses.append(float(loss))
        stretch(len(losses) / (last - first + 1))
        if step < last:
            continue

        scores = {
            split.domain.name: validate(
                network, split, validation_threat, noise, recipe.seed, next(stretches)
            )
            for _, split in sources
        }
        checkpoint = Checkpoint(step, fmean(losses), scores)
        if all(checkpoint.score > earlier.score for earlier in curve):
            selected, weights = checkpoint, copy.deepcopy(network.state_dict())
        curve.append(checkpoint)
        losses.clear()
        first, last, stretch = step + 1, next(checkpoints, step), next(stretches, unreported)

    network.load_state_dict(weights)
    network.zero_grad()
    return Trained(network.eval(), selected, curve)


def checkpoint_steps(recipe: Recipe) -> list[int]:
    return sorted({*range(0, recipe.steps, recipe.checkpoint_every), recipe.steps - 1})


def training_cost(recipe: Recipe, sources: Sources) -> float:
    """Roughly, in forward passes of one image."""
    return sum(_costs(recipe, sources))


def _costs(recipe: Recipe, sources: Sources) -> list[float]:
    """For each checkpoint: the steps that lead to it, then each source's validation."""
    gradients = 1 + recipe.hparams.get("attack_steps", 0)
    step_cost = recipe.batch_size * len(sources) * gradients * GRADIENT_COST
    image_cost = 1 + (ATTACK_STEPS * GRADIENT_COST if recipe.selection_metric == "robust" else 0)
    costs, before = [], -1
    for step in checkpoint_steps(recipe):
        costs += [(step - before) * step_cost, *(len(split) * image_cost for _, split in sources)]
        before = step
    return costs


def _initial_network(recipe: Recipe, classes: int) -> Classifier:
    blueprint = Blueprint(
        recipe.backbone,
        DATASETS[recipe.dataset].channels,
        recipe.image_size,
        classes,
        recipe.weights,
        recipe.hparams["dropout"],
    )
    with seeded(derive_seed("initial weights", recipe.seed), torch.device("cpu")):
        return Classifier(blueprint)
