"""A small study from its first step to its conclusions: ours, and the published procedure."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

import torch
from torch import Tensor

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.attack import reference_autoattack
from shiftproof.benchmarks.methods.bench import Bench, Entry, finish, warm_up
from shiftproof.benchmarks.methods.trainings import Setup, scored_per_trained, trained
from shiftproof.core.analysis.selection import Checkpoint, ranked
from shiftproof.core.catalogue.configs import AttackSettings, RunSettings, TrainingConfig
from shiftproof.core.catalogue.search import trainings
from shiftproof.core.catalogue.smoothings import FIXED, SEQUENTIAL
from shiftproof.core.library import certify, evaluate
from shiftproof.core.networks.classifier import Classifier

_DATASET, _HELD_OUT, _IMAGE_SIZE = "rotated_digits", "75", 16
_EPSILONS, _SIGMA, _DRAWS = (0.05, 0.1), 0.25, 3
_STEPS, _ATTACKED, _CERTIFIED = 100, 200, 25
TRAINING, ATTACKS, CERTIFICATION = _STAGES = ("training", "attacks", "certification")
# Each conclusion is that the first figure is higher than the second.
_CONCLUSIONS = [
    *((f"at, ε {epsilon}, target", f"erm, ε {epsilon}, target") for epsilon in _EPSILONS),
    *((f"at, ε {epsilon}, source", f"at, ε {epsilon}, target") for epsilon in _EPSILONS),
    (f"at, ε {_EPSILONS[0]}, target", f"at, ε {_EPSILONS[1]}, target"),
    ("certified, source", "certified, target"),
]


def run(bench: Bench) -> Iterator[Entry]:
    bench.chosen(["study"])
    warm_up(bench.device)
    ours, peer = _Study(bench, published=False), _Study(bench, published=True)
    for study in (ours, peer):
        study.perform()

    def compared(case: str, seconds: float, peer_seconds: float) -> Entry:
        speedup = peer_seconds / seconds
        return {"case": case, "speedup": speedup, "seconds": seconds, "peer_seconds": peer_seconds}

    for stage in _STAGES:
        yield compared(stage, ours.seconds[stage], peer.seconds[stage])
    conclusions = {
        f"{higher} > {lower}": [each.figures[higher] > each.figures[lower] for each in (ours, peer)]
        for higher, lower in _CONCLUSIONS
    }
    agreed = sum(mine == theirs for mine, theirs in conclusions.values())
    yield compared("study", sum(ours.seconds.values()), sum(peer.seconds.values())) | {
        "same_conclusions": f"{agreed} of {len(conclusions)}",
        "conclusions": conclusions,
        "figures": ours.figures,
        "peer_figures": peer.figures,
    }


class _Study:
    def __init__(self, bench: Bench, published: bool) -> None:
        self._bench, self._published = bench, published
        self._scale = 4 if bench.full else 1
        self._setup = Setup(self._recipe("erm", 0), bench.data, bench.cache, bench.device)
        self._dataset = dataset = self._setup.open()
        self._splits = {name: dataset.splits(name) for name in dataset.entry.domains}
        self.seconds = dict.fromkeys(_STAGES, 0.0)
        self.figures: dict[str, float] = {}

    def perform(self) -> None:
        undefended = self._searched(self._recipe("erm", 0))  # on both sides, it serves every ε
        for epsilon in _EPSILONS:
            self._attack("erm", undefended, epsilon)
            self._attack("at", self._searched(self._recipe("at", epsilon)), epsilon)
        noisy = replace(self._recipe("erm", 0), sigma=_SIGMA, smoothing="pixel")
        self._certify(self._searched(noisy))

    def _recipe(self, algorithm: str, epsilon: float) -> TrainingConfig:
        plain = zoo.default_recipe(_DATASET, _HELD_OUT, algorithm, _STEPS * self._scale, epsilon)
        metric = "robust" if epsilon else "clean"
        return replace(plain, image_size=_IMAGE_SIZE, selection_metric=metric)

    def _searched(self, recipe: TrainingConfig) -> Classifier:
        # Checkpoints score as many images, for each that is trained on, as in the published runs.
        each_step = recipe.batch_size * len(self._dataset.sources) * scored_per_trained(_DATASET)
        recipe = replace(recipe, checkpoint_every=round(self._dataset.contents.size / each_step))
        search = RunSettings(recipe, AttackSettings((), 0, "linf"), None, _DRAWS, ("lr",))
        with self._stage(TRAINING, recipe.algorithm):
            draws = [(each, *self._train(each)) for each in trainings(search)]
            winner, *_ = ranked((each, curve) for each, _, curve in draws)
            if self._published:
                return self._train(replace(winner.recipe, steps=winner.step + 1))[0]
            return draws[winner.recipe.draw][1]

    def _train(self, recipe: TrainingConfig) -> tuple[Classifier, list[Checkpoint]]:
        setup, classes = replace(self._setup, recipe=recipe), len(self._dataset.contents.classes)
        return trained(setup, self._splits, classes, self._published)

    def _attack(self, algorithm: str, network: Classifier, epsilon: float) -> None:
        images, labels = self._examples(_ATTACKED)
        with self._stage(ATTACKS, algorithm):
            if self._published:
                robust = reference_autoattack(network, images, labels, epsilon, self._bench.device)
            else:
                report = evaluate(network, images, labels, epsilon=epsilon, attacks=["fast"])
                robust = report.robust["fast"]
        self._record(f"{algorithm}, ε {epsilon}", robust)

    def _certify(self, network: Classifier) -> None:
        method = FIXED if self._published else SEQUENTIAL
        with self._stage(CERTIFICATION, "erm"):
            report = certify(network, *self._examples(_CERTIFIED), sigma=_SIGMA, method=method)
        self._record("certified", report.radius >= _SIGMA)

    def _examples(self, each: int) -> tuple[Tensor, Tensor]:
        """Return examples from the sources, and then as many from the target."""
        dataset, each = self._dataset, each * min(self._scale, 2)
        parts = [dataset.scored(name).sample(each // 5) for name in dataset.sources]
        parts.append(dataset.scored(_HELD_OUT).sample(sum(map(len, parts))))
        images = torch.cat([part[torch.arange(len(part))] for part in parts])
        return images, torch.cat([part.labels for part in parts])

    def _record(self, figure: str, passed: Tensor) -> None:
        for role, half in zip(("source", "target"), passed.chunk(2), strict=True):
            self.figures[f"{figure}, {role}"] = int(half.sum()) / len(half)

    @contextmanager
    def _stage(self, stage: str, algorithm: str) -> Iterator[None]:
        self._bench.say(f"{'As published' if self._published else 'Ours'}: {stage}, {algorithm}")
        start = perf_counter()
        yield
        finish()
        self.seconds[stage] += perf_counter() - start
