"""One training by either loop, and what it cost."""

import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from shiftproof.benchmarks.methods import baseline
from shiftproof.benchmarks.methods.baseline import Splits
from shiftproof.benchmarks.methods.bench import finish, warm_up
from shiftproof.core.analysis.selection import Checkpoint
from shiftproof.core.catalogue.configs import TrainingConfig
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.search import ORACLE
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer, State
from shiftproof.core.datasets.base import Dataset, open_dataset
from shiftproof.core.library import evaluate
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.training import loop
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.step import initial_network

_TARGET_EXAMPLES = 300


@dataclass(frozen=True)
class Setup:
    recipe: TrainingConfig
    root: Path
    cache: Path
    device: torch.device

    def open(self) -> Dataset:
        recipe = self.recipe
        return open_dataset(
            *(recipe.dataset, recipe.held_out),
            root=self.root,
            cache=self.cache,
            seed=recipe.seed,
            image_size=recipe.image_size,
        )


class Side(NamedTuple):
    seconds: float
    # These two are of the steps after the first checkpoint, with their data's loading.
    images_a_second: float
    flops: float
    megabytes: float
    # The share of validation images that the attack did not fool, and so could not let go early.
    survivors: float
    trained_in: str | None


class _Stopwatch(Checkpointer):
    """A checkpointer that times from the first checkpoint to the end of the last step."""

    def __init__(self, steps: int) -> None:
        self._steps_left = steps
        self._start = self.seconds = 0.0

    def reached(self, state: Callable[[], State], *, milestone: bool = False) -> None:
        if milestone:
            self._start = perf_counter()
            return
        self._steps_left -= 1
        if not self._steps_left:
            finish()
            self.seconds = perf_counter() - self._start


def scored_per_trained(dataset: str) -> float:
    """How many images a published run's checkpoints score, for each that its steps train on."""
    entry = DATASETS["rotated_mnist" if DATASETS[dataset].digits else dataset]
    between = entry.checkpoint_every * entry.batch_size * (len(entry.domains) - 1)
    return sum(entry.domains.values()) / between


def trained(
    setup: Setup,
    splits: Splits,
    classes: int,
    plain: bool,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> tuple[Classifier, list[Checkpoint]]:
    recipe = setup.recipe
    if plain:
        return baseline.train(recipe, splits, classes, setup.device, checkpointer)
    sources = [both for name, both in splits.items() if name != recipe.held_out]
    train_splits = TrainingSplits(
        classes, [both[0] for both in sources], [both[1] for both in sources], []
    )
    result = loop.train(recipe, train_splits, setup.device, checkpointer=checkpointer)
    return result.network, result.curve


def timed(setup: Setup, plain: bool) -> Side:
    """Time one training. Call it in a new process."""
    multiprocessing.set_start_method("fork", force=True)  # for loaders, as in a script
    with tempfile.TemporaryDirectory() as cache:  # so that ours pays for decoding, too
        setup = replace(setup, cache=Path(cache))
        recipe, dataset = setup.recipe, setup.open()
        splits, classes = _in_proportion(recipe, dataset), len(dataset.contents.classes)
        flops = _flops(recipe, classes)
        warm_up(setup.device)
        stopwatch, start = _Stopwatch(recipe.steps), perf_counter()
        _, curve = trained(setup, splits, classes, plain, stopwatch)
        seconds = perf_counter() - start
    images = (recipe.steps - 1) * recipe.batch_size * len(dataset.sources)
    rate = images / stopwatch.seconds
    survivors = fmean(score for point in curve for score in point.validation.values())
    megabytes = _peak_memory(setup.device) / 1e6
    return Side(seconds, rate, rate * flops, megabytes, survivors, curve[-1].trained_in)


def accuracy(setup: Setup, plain: bool) -> float:
    """Train, and return the last step's target accuracy, under PGD for `at`."""
    recipe, dataset = setup.recipe, setup.open()
    splits = {name: dataset.splits(name) for name in dataset.sources}
    classes = len(dataset.contents.classes)
    if plain:
        network, _ = baseline.train(recipe, splits, classes, setup.device, scoring=False)
    else:
        train_splits = TrainingSplits(classes, [larger for larger, _ in splits.values()], [], [])
        network = loop.train(replace(recipe, selection=ORACLE), train_splits, setup.device).network
    target = dataset.scored(recipe.held_out).sample(_TARGET_EXAMPLES)
    images, attacks = target[torch.arange(len(target))], ["pgd"] * bool(recipe.epsilon)
    report = evaluate(network, images, target.labels, epsilon=recipe.epsilon or 0, attacks=attacks)
    return report.accuracy["pgd" if attacks else "clean"]


def _in_proportion(recipe: TrainingConfig, dataset: Dataset) -> Splits:
    """Cut the data down, so that checkpoints take the share of a run that they do at full size.

    Every image gets one label. A network that has had a few steps is otherwise wrong on most,
    which would spare our validation the attack that a trained one must go through.
    """
    images = recipe.steps * recipe.batch_size * len(dataset.sources)
    scored = images * scored_per_trained(recipe.dataset) / len(loop.checkpoint_steps(recipe))
    fifth = max(1, round(scored / len(dataset.entry.domains) / 5))
    splits = {}
    for name in dataset.entry.domains:
        larger, smaller = dataset.splits(name)
        larger.domain.labels.zero_()
        splits[name] = larger.sample(4 * fifth), smaller.sample(fifth)
    return splits


def _flops(recipe: TrainingConfig, classes: int) -> float:
    """Count the operations for one image of a step, by direct convolution."""
    network = initial_network(recipe, classes, 0).eval()
    image = torch.zeros(1, network.blueprint.channels, recipe.image_size, recipe.image_size)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(image)
    forward: int = counter.get_total_flops()
    return forward * (3 + 2 * recipe.hparams.get("attack_steps", 0))


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
