"""Our training beside the plain loop, for the same steps and checkpoints."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from math import inf
from statistics import fmean, geometric_mean, stdev
from time import perf_counter
from typing import NamedTuple

import torch
from torch.nn.functional import conv2d

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.bench import Bench, Entry, finish
from shiftproof.benchmarks.methods.trainings import Setup, accuracy, timed
from shiftproof.core.catalogue.datasets import DATASETS


class Size(NamedTuple):
    steps: int
    batch_size: int
    image_size: int


# For each case: the timed run on a CPU, the timed run on a GPU, and the run that must learn.
_SIZES = {
    ("mnist_cnn", "erm"): (Size(12, 64, 28), Size(600, 64, 28), Size(200, 10, 14)),
    ("mnist_cnn", "at"): (Size(3, 32, 28), Size(200, 64, 28), Size(200, 10, 14)),
    ("resnet18", "erm"): (Size(8, 32, 112), Size(200, 32, 224), Size(60, 8, 64)),
    ("resnet18", "at"): (Size(3, 16, 112), Size(160, 32, 224), Size(60, 8, 64)),
}
_SEEDS = 3
_RATIOS = ("speedup", "step_speedup")


def run(bench: Bench) -> Iterator[Entry]:
    speed = {"_".join(case): case for case in _SIZES}
    learning = {f"{name}_accuracy": case for name, case in speed.items()}
    cases = [*speed, *learning]
    chosen = bench.chosen(cases) if bench.only or bench.full else list(speed)
    peak, has_gpu = _peak(bench.device), bench.device.type == "cuda"
    entries: list[Entry] = []
    for name in chosen:
        backbone, algorithm = case = (speed | learning)[name]
        on_cpu, on_gpu, to_learn = _SIZES[case]
        bench.say(f"Training {name}")
        if name in learning:
            # On a GPU, long enough for it to choose its precision.
            size = to_learn._replace(steps=200) if has_gpu else to_learn
        else:
            size = on_gpu if has_gpu else on_cpu
        setup = _setup(bench, backbone, algorithm, size)
        entry = _learnt(setup) if name in learning else _raced(setup, peak)
        entries += [entry] * (name in speed)
        yield {"case": name, "model": _about(setup, bench)} | entry
    if len(entries) > 1:
        means = {name: geometric_mean(entry[name] for entry in entries) for name in _RATIOS}
        yield {"case": "geometric mean", "peak_gigaflops": peak / 1e9} | means


def _setup(bench: Bench, backbone: str, algorithm: str, size: Size) -> Setup:
    if backbone == "mnist_cnn":
        dataset, held_out, root, weights = zoo.digits(bench), "30", bench.data, None
    else:
        dataset, held_out, root, weights = "pacs", "photo", zoo.photos(bench), zoo.weights(bench)
    plain = zoo.default_recipe(dataset, held_out, algorithm, size.steps, DATASETS[dataset].epsilon)
    metric = "clean" if plain.epsilon is None else "robust"
    recipe = replace(
        plain, backbone=backbone, weights=weights, selection_metric=metric, **size._asdict()
    )
    return Setup(recipe, root, bench.cache, bench.device)


def _raced(setup: Setup, peak: float) -> Entry:
    sides = []
    for plain in (False, True):  # in a process each, so that its memory is its own
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sides.append(process.submit(timed, setup, plain).result())
    ours, peer = sides
    entry: Entry = {
        "speedup": peer.seconds / ours.seconds,
        "step_speedup": ours.images_a_second / peer.images_a_second,
    }
    for prefix, side in (("", ours), ("peer_", peer)):
        figures = side._asdict() | {"share_of_peak": side.flops / peak}
        entry |= {prefix + name: value for name, value in figures.items() if name != "flops"}
    return entry


def _learnt(setup: Setup) -> Entry:
    recipe = setup.recipe
    # So that a short schedule learns something to compare.
    hparams = recipe.hparams | ({"lr": 3e-4} if recipe.backbone == "resnet18" else {})
    if recipe.epsilon:
        hparams |= {"attack_steps": 2, "attack_step_size": 0.75}
        recipe = replace(recipe, epsilon=recipe.epsilon / 2)
    recipes = [replace(recipe, hparams=hparams, seed=seed) for seed in range(_SEEDS)]
    entry: Entry = {}
    for prefix, plain in (("", False), ("peer_", True)):
        start = perf_counter()
        scores = [accuracy(replace(setup, recipe=each), plain) for each in recipes]
        figures = {
            "seconds": perf_counter() - start,
            "accuracy": fmean(scores),
            "spread": stdev(scores),
            "seeds": scores,
        }
        entry |= {prefix + name: value for name, value in figures.items()}
    return entry | {"speedup": entry["peer_seconds"] / entry["seconds"]}


def _about(setup: Setup, bench: Bench) -> str:
    recipe = setup.recipe
    data = recipe.dataset if setup.root == bench.data else "stand-in photographs"
    return (
        f"{recipe.backbone} from {recipe.weights or 'random'} weights, on {data} at "
        f"{recipe.image_size} pixels, {recipe.steps} steps of {recipe.batch_size} from each source"
    )


def _peak(device: torch.device) -> float:
    """Measure operations a second in a large matrix product, in `auto`'s fastest type."""
    on_gpu, best = device.type == "cuda", inf
    side = 8192 if on_gpu else 2048
    matrix = torch.randn(side, side, device=device, dtype=torch.bfloat16 if on_gpu else None)
    # The same product again, since the convolutions' library is the faster on some processors.
    pixels = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2)
    kernels = matrix.view(side, side, 1, 1)
    for product in (partial(matrix.mm, matrix), partial(conv2d, pixels, kernels)) * 10:
        start = perf_counter()
        product()
        finish()
        best = min(best, perf_counter() - start)
    return 2 * side**3 / best
