"""The training loop. It trains on the splits that it is handed, and on nothing else."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import torch

from shiftproof.core.analysis.selection import Checkpoint, kept
from shiftproof.core.catalogue.configs import TrainingConfig
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.datasets.base import Split
from shiftproof.core.model_wrapper import GRADIENT_COST
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.progress import Progress, divide, no_progress
from shiftproof.core.training.batches import load_steps
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.state import DivergedError, TrainState
from shiftproof.core.training.step import TrainingStep
from shiftproof.core.training.validation import ATTACK_STEPS, validate


@dataclass(frozen=True)
class Trained:
    # Holds the selected checkpoint's weights.
    network: Classifier
    selected: Checkpoint
    curve: list[Checkpoint]


def train(
    recipe: TrainingConfig,
    material: TrainingSplits,
    device: torch.device,
    progress: Progress = no_progress,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> Trained:
    learner = TrainingStep(recipe, material, device)
    network = learner.network
    with learner.tuned():
        place = TrainState.restored(learner.new_algorithm(), checkpointer.recall())
        batches = load_steps(learner.steps, device, place.steps_taken)
        stretches = iter(divide(progress, _costs(recipe, material)))
        for number, (before, last) in enumerate(pairwise([-1, *checkpoint_steps(recipe)])):
            stepping = next(stretches)
            scored = [
                [(split, next(stretches)) for split in splits]
                for splits in (material.validation, material.unseen(last))
            ]
            if number < len(place.curve):
                continue
            while place.steps_taken <= last:
                updates = place.algorithm.updates
                loss = learner.step(place.algorithm, place.steps_taken, *next(batches))
                place.stepped(loss, moved_network=place.algorithm.updates > updates)
                checkpointer.reached(place.state)
                stepping((place.steps_taken - 1 - before) / (last - before))
            _add_checkpoint(recipe, learner, place, scored)
            if place.steps_taken < recipe.steps:
                checkpointer.reached(place.state, milestone=True)

    network.load_state_dict(place.kept_weights)
    network.zero_grad()
    return Trained(network.eval(), kept(recipe.selection, place.curve), place.curve)


def _add_checkpoint(
    recipe: TrainingConfig,
    learner: TrainingStep,
    place: TrainState,
    scored: list[list[tuple[Split, Progress]]],
) -> None:
    network, algorithm, step = learner.network, place.algorithm, place.steps_taken - 1
    place.read_losses()
    if not torch.stack([each.isfinite().all() for each in network.parameters()]).all():
        raise DivergedError("The weights became nan", step, place.curve)
    threat = learner.threat if recipe.selection_metric == "robust" else None
    # The run's seed, not the draw's: all draws meet the same noise.
    validation, unseen = (
        {
            split.domain.name: validate(network, split, threat, learner.noise, recipe.seed, part)
            for split, part in splits
        }
        for splits in scored
    )
    loss = fmean(place.losses) if place.losses else None
    notes = [*algorithm.warnings, *learner.warnings()], str(learner.runner.mode)
    place.curve.append(Checkpoint(step, loss, validation, unseen, algorithm.updates, *notes))
    if kept(recipe.selection, place.curve) is place.curve[-1]:
        place.kept_weights = copy.deepcopy(network.state_dict())
    place.losses.clear()


def checkpoint_steps(recipe: TrainingConfig) -> list[int]:
    return sorted({*range(0, recipe.steps, recipe.checkpoint_every), recipe.steps - 1})


def training_cost(recipe: TrainingConfig, material: TrainingSplits) -> float:
    """Roughly, in forward passes of one image."""
    return sum(_costs(recipe, material))


def _costs(recipe: TrainingConfig, material: TrainingSplits) -> list[float]:
    """For each checkpoint: the steps that lead to it, then each split's validation."""
    attack = recipe.hparams.get("attack_steps", 0)
    gradients = 2 + attack / every if (every := recipe.hparams.get("guard_every")) else 1 + attack
    step_cost = recipe.batch_size * len(material.training) * gradients * GRADIENT_COST
    image_cost = 1 + (ATTACK_STEPS * GRADIENT_COST if recipe.selection_metric == "robust" else 0)
    costs, before = [], -1
    for step in checkpoint_steps(recipe):
        scored = (*material.validation, *material.unseen(step))
        costs += [(step - before) * step_cost, *(len(split) * image_cost for split in scored)]
        before = step
    return costs
