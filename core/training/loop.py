"""The training loop. It trains on the splits that it is handed, and on nothing else."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import fmean

import torch

from shiftproof.core.analysis.selection import Checkpoint, Curve, kept
from shiftproof.core.catalogue.attacks import GRADIENT_COST, VALIDATION_ATTACK_STEPS
from shiftproof.core.catalogue.configs import TUNED, TrainingConfig
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.datasets.base import Split
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.progress import Progress, divide, no_progress
from shiftproof.core.training import collapse
from shiftproof.core.training.batches import load_steps
from shiftproof.core.training.head import MOST_IMAGES, fit_head
from shiftproof.core.training.optimisation import update_average, weights_of
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.state import DivergedError, TrainState
from shiftproof.core.training.step import TrainingStep
from shiftproof.core.training.validation import validate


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
    *,
    start: Classifier | None = None,
    on_checkpoint: Callable[[Curve], None] = lambda _: None,
) -> Trained:
    """Train a new network, or the one to `start` from, which is changed in place."""
    trainer = TrainingStep(config, data, device, start)
    network, saved = trainer.network, checkpointer.recall()
    fitting, progress = divide(progress, [_head_cost(config, data), sum(_costs(config, data))])
    if config.head_first and saved is None:
        fit_head(network, data.training, balanced=config.balanced, progress=fitting)
    with trainer.tuned():
        state = TrainState.restored(trainer.new_algorithm(), saved)
        if state.repaired:
            collapse.repair(state.algorithm)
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
                if config.averaging and state.algorithm.updates > updates:
                    update_average(state.average, network, config.averaging, updates + 1)
                checkpointer.reached(state.state_dict)
                stepping((state.steps_taken - 1 - before) / (last - before))
            _add_checkpoint(config, trainer, state, scored)
            on_checkpoint(state.curve)
            if state.steps_taken < config.steps:
                checkpointer.reached(state.state_dict, milestone=True)

    network.load_state_dict(state.kept_weights)
    network.zero_grad()
    return Trained(network.eval(), kept(config, state.curve), state.curve)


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
    if config.recipe == TUNED and collapse.takes_single_steps(algorithm):
        _guard(trainer, state)
    threat = trainer.threat if config.selection_metric == "robust" else None
    # A state may be saved during validation, so the average is scored in a network of its own.
    if state.average:
        network = trainer.twin
        network.load_state_dict(state.average)
    # The run's seed, not the draw's: all draws meet the same noise.
    score = partial(validate, network, threat=threat, noise=trainer.noise, seed=config.seed)
    validation, unseen = (
        {s.domain.name: score(s, progress=part, balanced=config.balanced) for s, part in splits}
        for splits in scored
    )
    loss = fmean(state.losses) if state.losses else None
    notes = [*algorithm.warnings, *trainer.warnings()], str(trainer.runner.mode)
    state.curve.append(Checkpoint(step, loss, validation, unseen, algorithm.updates, *notes))
    if kept(config, state.curve) is state.curve[-1]:
        state.kept_weights = copy.deepcopy(network.state_dict())
    state.losses.clear()


def _guard(trainer: TrainingStep, state: TrainState) -> None:
    """If single-step training has collapsed, go back to sound weights and on with more steps."""
    step = state.steps_taken - 1
    gap = trainer.collapse_gap(state.algorithm, step) if step else 0
    if gap <= collapse.MAX_GAP:
        state.sound_weights = weights_of(trainer.network)
        return
    trainer.network.load_state_dict(state.sound_weights)
    state.average = weights_of(trainer.network) if state.average else {}
    collapse.repair(state.algorithm)
    state.repaired = True
    state.algorithm.warnings.append(collapse.collapse_warning(step, gap))


def checkpoint_steps(config: TrainingConfig) -> list[int]:
    return sorted({*range(0, config.steps, config.checkpoint_every), config.steps - 1})


def training_cost(config: TrainingConfig, data: TrainingSplits) -> float:
    """Estimate the training's cost, in forward passes of one image."""
    return _head_cost(config, data) + sum(_costs(config, data))


def _head_cost(config: TrainingConfig, data: TrainingSplits) -> float:
    return config.head_first * min(MOST_IMAGES, sum(map(len, data.training)))


def _costs(config: TrainingConfig, data: TrainingSplits) -> list[float]:
    """Return, for each checkpoint, the cost of its steps and then of each split's validation."""
    step_cost = config.batch_size * len(data.training) * config.gradients * GRADIENT_COST
    image_cost = 1 + VALIDATION_ATTACK_STEPS * GRADIENT_COST * (config.selection_metric == "robust")
    costs, before = [], -1
    for step in checkpoint_steps(config):
        scored = (*data.validation, *data.unseen(step))
        costs += [(step - before) * step_cost, *(len(split) * image_cost for split in scored)]
        before = step
    return costs
