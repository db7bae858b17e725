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
    config: TrainingConfig,
    data: TrainingSplits,
    device: torch.device,
    progress: Progress = no_progress,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> Trained:
    trainer = TrainingStep(config, data, device)
    network = trainer.network
    with trainer.tuned():
        state = TrainState.restored(trainer.new_algorithm(), checkpointer.recall())
        batches = load_steps(trainer.steps, device, state.steps_taken)
        stretches = iter(divide(progress, _costs(config, data)))
        for number, (before, last) in enumerate(pairwise([-1, *checkpoint_steps(config)])):
            stepping = next(stretches)
            scored = [
                [(split, next(stretches)) for split in splits]
                for splits in (data.validation, data.unseen(last))
            ]
            if number < len(state.curve):
                continue
            while state.steps_taken <= last:
                updates = state.algorithm.updates
                loss = trainer.step(state.algorithm, state.steps_taken, *next(batches))
                state.stepped(loss, moved_network=state.algorithm.updates > updates)
                checkpointer.reached(state.state_dict)
                stepping((state.steps_taken - 1 - before) / (last - before))
            _add_checkpoint(config, trainer, state, scored)
            if state.steps_taken < config.steps:
                checkpointer.reached(state.state_dict, milestone=True)

    network.load_state_dict(state.kept_weights)
    network.zero_grad()
    return Trained(network.eval(), kept(config.selection, state.curve), state.curve)


def _add_checkpoint(
    config: TrainingConfig,
    trainer: TrainingStep,
    state: TrainState,
    scored: list[list[tuple[Split, Progress]]],
) -> None:
    network, algorithm, step = trainer.network, state.algorithm, state.steps_taken - 1
    state.read_losses()
    if not torch.stack([each.isfinite().all() for each in network.parameters()]).all():
        raise DivergedError("The weights became nan", step, state.curve)
    threat = trainer.threat if config.selection_metric == "robust" else None
    # The run's seed, not the draw's: all draws meet the same noise.
    validation, unseen = (
        {
            split.domain.name: validate(network, split, threat, trainer.noise, config.seed, part)
            for split, part in splits
        }
        for splits in scored
    )
    loss = fmean(state.losses) if state.losses else None
    notes = [*algorithm.warnings, *trainer.warnings()], str(trainer.runner.mode)
    state.curve.append(Checkpoint(step, loss, validation, unseen, algorithm.updates, *notes))
    if kept(config.selection, state.curve) is state.curve[-1]:
        state.kept_weights = copy.deepcopy(network.state_dict())
    state.losses.clear()


def checkpoint_steps(config: TrainingConfig) -> list[int]:
    return sorted({*range(0, config.steps, config.checkpoint_every), config.steps - 1})


def training_cost(config: TrainingConfig, data: TrainingSplits) -> float:
    """Estimate the training's cost, in forward passes of one image."""
    return sum(_costs(config, data))


def _costs(config: TrainingConfig, data: TrainingSplits) -> list[float]:
    """Return, for each checkpoint, the cost of its steps and then of each split's validation."""
    attack = config.hparams.get("attack_steps", 0)
    gradients = 2 + attack / every if (every := config.hparams.get("guard_every")) else 1 + attack
    step_cost = config.batch_size * len(data.training) * gradients * GRADIENT_COST
    image_cost = 1 + (ATTACK_STEPS * GRADIENT_COST if config.selection_metric == "robust" else 0)
    costs, before = [], -1
    for step in checkpoint_steps(config):
        scored = (*data.validation, *data.unseen(step))
        costs += [(step - before) * step_cost, *(len(split) * image_cost for split in scored)]
        before = step
    return costs
