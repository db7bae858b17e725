"""The training loop. It trains on the splits that it is handed, and on nothing else."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from statistics import fmean

import torch

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.analysis.selection import Checkpoint, kept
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
from shiftproof.core.training.material import Material
from shiftproof.core.training.validation import ATTACK_STEPS, validate


class DivergedError(ShiftproofError):
    def __init__(self, message: str, curve: list[Checkpoint]) -> None:
        super().__init__(message)
        self.curve = curve


@dataclass(frozen=True)
class Trained:
    # Holds the selected checkpoint's weights.
    network: Classifier
    selected: Checkpoint
    curve: list[Checkpoint]


def train(
    recipe: Recipe, material: Material, device: torch.device, progress: Progress = unreported
) -> Trained:
    seed = derive_seed("draw", recipe.seed, recipe.draw) if recipe.draw else recipe.seed
    threat = None if recipe.epsilon is None else Threat(recipe.epsilon, str(recipe.norm))
    validation_threat = threat if recipe.selection_metric == "robust" else None
    noise = None if recipe.sigma is None else make_noise(str(recipe.smoothing), recipe.sigma)
    domains = len(material.training)
    network = _initial_network(recipe, material.classes, seed).to(device)
    kind: type[Algorithm] = resolve_name(ALGORITHMS[recipe.algorithm].implementation)
    with seeded(derive_seed("initial state", seed), device):
        algorithm = kind(network, recipe.hparams, threat, domains)
    steps = Steps(material.training, recipe.batch_size, recipe.steps, seed)
    stretches = iter(divide(progress, _costs(recipe, material)))
    curve: list[Checkpoint] = []

    def diverged(what: str, step: int) -> DivergedError:
        cure = "Lower train.hparams.lr, or the weight of the algorithm's penalty."
        return DivergedError(f"{what} at step {step}. {cure}", curve)

    def accuracies(splits: Sequence[Split]) -> dict[str, float]:
        # The run's seed, not the draw's: all draws meet the same noise.
        return {
            split.domain.name: validate(
                network, split, validation_threat, noise, recipe.seed, next(stretches)
            )
            for split in splits
        }

    checkpoints = iter(checkpoint_steps(recipe))
    losses: list[float] = []
    first, last, stretch = 0, next(checkpoints), next(stretches)
    for step, (images, labels) in enumerate(load_steps(steps, device)):
        images, labels, updates = images.to(device), labels.to(device), algorithm.updates
        network.train()
        with seeded(derive_seed("step", seed, step), device):
            batch = Batch(images, labels, draw_or_none(noise, images), domains, step)
            loss = algorithm.update(batch)
        if not loss.isfinite():
            raise diverged(f"The training loss became {float(loss)}", step)
        if algorithm.updates > updates:  # a discriminator's loss is on another scale
            losses.append(float(loss))
        stretch((step - first + 1) / (last - first + 1))
        if step < last:
            continue

        if not all(tensor.isfinite().all() for tensor in network.parameters()):
            raise diverged("The weights became nan", step)
        validation, unseen = accuracies(material.validation), accuracies(material.unseen(step))
        mean_loss = fmean(losses) if losses else None
        curve.append(Checkpoint(step, mean_loss, validation, unseen, algorithm.updates))
        if kept(recipe.selection, curve) is curve[-1]:
            weights = copy.deepcopy(network.state_dict())
        losses.clear()
        first, last, stretch = step + 1, next(checkpoints, step), next(stretches, unreported)

    network.load_state_dict(weights)
    network.zero_grad()
    return Trained(network.eval(), kept(recipe.selection, curve), curve)


def checkpoint_steps(recipe: Recipe) -> list[int]:
    return sorted({*range(0, recipe.steps, recipe.checkpoint_every), recipe.steps - 1})


def training_cost(recipe: Recipe, material: Material) -> float:
    """Roughly, in forward passes of one image."""
    return sum(_costs(recipe, material))


def _costs(recipe: Recipe, material: Material) -> list[float]:
    """For each checkpoint: the steps that lead to it, then each split's validation."""
    gradients = 1 + recipe.hparams.get("attack_steps", 0)
    step_cost = recipe.batch_size * len(material.training) * gradients * GRADIENT_COST
    image_cost = 1 + (ATTACK_STEPS * GRADIENT_COST if recipe.selection_metric == "robust" else 0)
    costs, before = [], -1
    for step in checkpoint_steps(recipe):
        scored = (*material.validation, *material.unseen(step))
        costs += [(step - before) * step_cost, *(len(split) * image_cost for split in scored)]
        before = step
    return costs


def _initial_network(recipe: Recipe, classes: int, seed: int) -> Classifier:
    blueprint = Blueprint(
        recipe.backbone,
        DATASETS[recipe.dataset].channels,
        recipe.image_size,
        classes,
        recipe.weights,
        recipe.hparams["dropout"],
    )
    with seeded(derive_seed("initial weights", seed), torch.device("cpu")):
        return Classifier(blueprint)
