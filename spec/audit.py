"""An audit's spec, on a sample that is sized for the model and the device."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any, NamedTuple

from shiftproof.core.catalogue.attacks import NORMS
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import joined, match
from shiftproof.core.text.numbers import counted
from shiftproof.spec.cost import GPU_FLOPS
from shiftproof.spec.kinds.attacks import ATTACKED
from shiftproof.spec.kinds.base import EvaluationKind
from shiftproof.spec.kinds.certificates import CERTIFIED
from shiftproof.spec.kinds.corruptions import CORRUPTED
from shiftproof.spec.kinds.min_distance import MIN_DISTANCE
from shiftproof.spec.kinds.registry import config_of, kind_of

# A spec, a model or a dataset, as the API shows it.
Document = dict[str, Any]

_DEFAULT_ATTACKS = ("pgd", "fast")


class _Budget(NamedTuple):
    """It is in arithmetic and not in seconds, so that a second audit asks for the same work."""

    # Of one forward pass over the attacked sample, and over all the certificates' draws.
    attack_flops: float
    certify_flops: float
    most_images: int


# On a CPU: 500 images for a ResNet-18.
_CPU, _GPU = _Budget(1.9e12, 3e13, 1000), _Budget(2e14, 3e15, 10_000)
# For each domain, and a step in which samples grow.
_FEWEST_ATTACKED, _FEWEST_CERTIFIED, _STEP = 50, 20, 10
_SAMPLES = (100_000, 10_000, 1000)
# The most samples are taken that leave room for this many images.
_WELL_CERTIFIED = 100
# That of a ResNet-50, for a model whose own is not known.
_USUAL_COST = {"flops": 8e9, "seconds": 0.15}
# In gradients: an image that falls at once, one that withstands, and a sample with survivors.
_FRAGILE, _WITHSTANDING, _FIXED = 5, 70, 2000
_START_SECONDS = 15
# Distances and corruptions cost more for each image, so their samples are smaller by these factors.
_DISTANCE_DIVISOR, _CORRUPTION_DIVISOR = 16, 10
_SURVEYED_SEVERITIES = [1, 3, 5]
# In gradients, for one image: its distance, and the attack on its smoothed classifier.
_DISTANCE, _SMOOTHED = 170, 1300


class Questions(NamedTuple):
    """What the command's options ask for."""

    sources: list[str]
    attacks: list[str] | None
    epsilon: list[str] | None
    norm: str | None
    sigmas: list[str]
    min_distance: bool = False
    corruptions: list[str] | None = None
    severities: list[int] | None = None
    attack_smoothed: bool = False


@dataclass(frozen=True)
class AuditPlan:
    model: Document
    dataset: Document
    on_gpu: bool
    # In each domain. None leaves it to the budget.
    max_examples: int | None

    def spec(self, asked: Questions) -> Document:
        # ℓ2 has no usual radius.
        has_radius = asked.epsilon or match("norm", asked.norm or "linf", NORMS) == "linf"
        attacks = asked.attacks or list(_DEFAULT_ATTACKS if has_radius else ())
        evaluate: Document = {"attacks": attacks, "max_examples": self._attacked}
        smaller = self._smaller(_CORRUPTION_DIVISOR)
        # With no ε, the curve stands for every ε, and the corruptions are only surveyed.
        if asked.min_distance or not asked.epsilon:
            evaluate["min_distance"] = self._smaller(_DISTANCE_DIVISOR)
        if asked.corruptions:
            evaluate["corruptions"] = smaller | {"names": asked.corruptions}
        elif not asked.epsilon:
            evaluate["corruptions"] = smaller | {"attacks": []}
        if asked.severities or not asked.epsilon:
            evaluate["severities"] = asked.severities or _SURVEYED_SEVERITIES
        threat = {"epsilon": asked.epsilon, "norm": asked.norm}
        spec = {
            "name": f"{self.model['name']} on {self.dataset['name']}"[:200],
            "dataset": self.dataset["name"],
            "model": self.model["id"],
            "held_out": self._targets(asked.sources),
            **{name: value for name, value in threat.items() if value},
            "evaluate": evaluate,
        }
        if asked.sigmas:
            samples, images = self._certified
            certify = {"samples": samples, "max_examples": images, "attack": asked.attack_smoothed}
            spec |= {"sigma": asked.sigmas, "certify": certify}
        return spec

    def forecast(self, planned: Document) -> str:
        """Say what the runs of a dry run will measure, and about how long that takes."""
        attacked, certified, distances, corrupted = (
            self._unmeasured(planned, kind)
            for kind in (ATTACKED, CERTIFIED, MIN_DISTANCE, CORRUPTED)
        )
        if not (attacked or certified or distances or corrupted):
            return "All of this has been measured before, and is reused."
        gradient = 2 * self._cost["flops"] / GPU_FLOPS if self.on_gpu else self._cost["seconds"]
        spec = planned["spec"]
        if corrupted and spec["evaluate"]["corruptions"]["attacks"] is None:
            attacked += corrupted * bool(spec["evaluate"]["attacks"])
        draws = sum(certified) * _passes(self._certified[0]) / 2
        sure = _DISTANCE * sum(distances) + sum(corrupted) / 2
        sure += _SMOOTHED * sum(certified) * spec["certify"].get("attack", False)
        least = sure + _FRAGILE * sum(attacked) + draws / 10
        most = sure + _WITHSTANDING * sum(attacked) + _FIXED * len(attacked) + draws
        work = [f"attacking up to {counted(sum(attacked), 'image')}"] * bool(attacked)
        work += [f"certifying up to {sum(certified):,}"] * bool(certified)
        work += [f"finding up to {counted(sum(distances), 'distance')}"] * bool(distances)
        work += [f"scoring up to {sum(corrupted):,} corrupted copies"] * bool(corrupted)
        short, long = _duration(least * gradient), _duration(most * gradient)
        time = (
            short if short == long else f"{short} for a fragile model, and {long} for a robust one"
        )
        return (
            f"On {'a GPU' if self.on_gpu else 'a CPU'}, {joined(work)} takes about {time}. "
            "--max-examples changes the sample."
        )

    def _unmeasured(self, planned: Document, kind: EvaluationKind) -> list[int]:
        """Return the size of each sample that is still to be measured. Runs share their sources."""
        sizes = self.dataset["domains"]
        runs = [run for run in planned["runs"] if kind_of(config_of(run)) is kind]
        sources = sizes.keys() - {run["held_out"] for run in runs}
        waiting = {
            (name, run["epsilon"], run["sigma"], key.corruption, key.severity): min(
                sizes[name], run[kind.view_field]["max_examples"]
            )
            for run in runs
            for name in {run["held_out"], *sources}.difference(run["measured"])
            for key in kind.expected_rows(config_of(run))
        }
        return list(waiting.values())

    def _targets(self, sources: list[str]) -> list[str]:
        domains = list(self.dataset["domains"])
        try:
            named = {match("domain", name, domains) for name in sources}
        except InputError as error:
            raise InputError(f"--source: {error}") from None
        if not (targets := [name for name in domains if name not in named]):
            raise InputError("--source names every domain, so none is unseen. Name fewer, or none.")
        return targets

    @property
    def _cost(self) -> Document:
        cost: Document = self.model["cost"] or _USUAL_COST
        return cost

    @property
    def _budget(self) -> _Budget:
        return _GPU if self.on_gpu else _CPU

    @property
    def _attacked(self) -> int:
        return self._in_each_domain(
            self._budget.attack_flops / self._cost["flops"], _FEWEST_ATTACKED
        )

    def _smaller(self, divisor: int) -> Document:
        room = self._budget.attack_flops / self._cost["flops"] / divisor
        return {"max_examples": self._in_each_domain(room, _FEWEST_CERTIFIED)}

    @property
    def _certified(self) -> tuple[int, int]:
        """The samples for each image, and the images in each domain."""
        room = self._budget.certify_flops / self._cost["flops"]
        samples = next((n for n in _SAMPLES if room / _passes(n) >= _WELL_CERTIFIED), _SAMPLES[-1])
        return samples, self._in_each_domain(min(room / _passes(samples), 500), _FEWEST_CERTIFIED)

    def _in_each_domain(self, images: float, fewest: int) -> int:
        share = min(images, self._budget.most_images) / len(self.dataset["domains"])
        return self.max_examples or max(fewest, int(share) // _STEP * _STEP)


def _passes(samples: int) -> float:
    """Return the draws that sequential certification spends on a typical robust image."""
    return min(samples, 30 * sqrt(samples))


def _duration(seconds: float) -> str:
    minutes = ceil((seconds + _START_SECONDS) / 60)
    return counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
