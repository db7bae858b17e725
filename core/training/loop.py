"""The training loop. It trains on the splits that it is handed, and on nothing else."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise, starmap
from pkgutil import resolve_name
from statistics import fmean

import torch
from torch import Tensor

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.analysis.selection import Checkpoint, kept, read_curve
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
from shiftproof.core.resuming import UNKEPT, Bookmark, State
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


@dataclass
class _Place:
    """How far a training is. Batches and random draws follow from the step, so need no state."""

    algorithm: Algorithm
    steps_taken: int = 0
    curve: list[Checkpoint] = field(default_factory=list)
    # Since the last checkpoint.
    losses: list[float] = field(default_factory=list)
    kept_weights: dict[str, Tensor] = field(default_factory=dict)

    def state(self) -> State:
        curve = list(map(asdict, self.curve))
        return vars(self) | {"algorithm": self.algorithm.state_dict(), "curve": curve}

    @classmethod
    def restored(cls, algorithm: Algorithm, state: State | None) -> "_Place":
        if state is None:
            return cls(algorithm)
        algorithm.load_state_dict(state["algorithm"])
        curve = list(read_curve(state["curve"]))
        return cls(algorithm, state["steps_taken"], curve, state["losses"], state["kept_weights"])


def train(
    recipe: Recipe,
    material: Material,
    device: torch.device,
    progress: Progress = unreported,
    bookmark: Bookmark = UNKEPT,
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
    place = _Place.restored(algorithm, bookmark.recall())
    steps = Steps(material.training, recipe.batch_size, recipe.steps, seed)
    batches = enumerate(load_steps(steps, device, place.steps_taken), place.steps_taken)
    stretches = iter(divide(progress, _costs(recipe, material)))

    def diverged(what: str, step: int) -> DivergedError:
        cure = "Lower train.hparams.lr, or the weight of the algorithm's penalty."
        return DivergedError(f"{what} at step {step}. {cure}", place.curve)

    def take_step() -> None:
        step, (images, labels) = next(batches)
        images, labels, updates = images.to(device), labels.to(device), algorithm.updates
        network.train()
        with seeded(derive_seed("step", seed, step), device):
            batch = Batch(images, labels, draw_or_none(noise, images), domains, step)
            loss = algorithm.update(batch)
        if not loss.isfinite():
            raise diverged(f"The training loss became {float(loss)}", step)
        if algorithm.updates > updates:  # a discriminator's loss is on another scale
            place.losses.append(float(loss))
        place.steps_taken += 1

    def accuracies(splits: Sequence[Split], parts: Sequence[Progress]) -> dict[str, float]:
        # The run's seed, not the draw's: all draws meet the same noise.
        return {
            split.domain.name: validate(network, split, validation_threat, noise, recipe.seed, part)
            for split, part in zip(splits, parts, strict=True)
        }

    for number, (before, last) in enumerate(pairwise([-1, *checkpoint_steps(recipe)])):
        stepping = next(stretches)
        scored = [
            (splits, [next(stretches) for _ in splits])
            for splits in (material.validation, material.unseen(last))
        ]
        if number < len(place.curve):
            continue
        while place.steps_taken <= last:
            take_step()
            bookmark.reached(place.state)
            stepping((place.steps_taken - 1 - before) / (last - before))

        if not all(tensor.isfinite().all() for tensor in network.parameters()):
            raise diverged("The weights became nan", last)
        validation, unseen = starmap(accuracies, scored)
        mean_loss = fmean(place.losses) if place.losses else None
        place.curve.append(Checkpoint(last, mean_loss, validation, unseen, algorithm.updates))
        if kept(recipe.selection, place.curve) is place.curve[-1]:
            place.kept_weights = copy.deepcopy(network.state_dict())
        place.losses.clear()
        if place.steps_taken < recipe.steps:
            bookmark.reached(place.state, milestone=True)

    network.load_state_dict(place.kept_weights)
    network.zero_grad()
    return Trained(network.eval(), kept(recipe.selection, place.curve), place.curve)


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
