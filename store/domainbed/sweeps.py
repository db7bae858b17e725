"""Gather logs into sweeps: the trainings that differ only in draw, trial and held-out domains."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.datasets import DATASETS, DatasetEntry
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest
from shiftproof.core.text.names import normalise_name, quoted
from shiftproof.store.domainbed.records import Log, Remarks, as_scalar
from shiftproof.store.results.queries import foreign_name

# DomainBed's datasets that are ours too, by folded name. Their domains are in the same order.
_OURS = {
    normalise_name(name): name
    for name in ["rotated_mnist", "colored_mnist", "vlcs", "pacs", "office_home", "terra_incognita"]
} | {"wildscamelyon": "camelyon17"}
_OTHER_DOMAINS = {
    "domainnet": ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"],
    "sviro": ["aclass", "escape", "hilux", "i3", "lexus", "tesla", "tiguan", "tucson", "x5", "zoe"],
    "wildsfmow": [f"region_{number}" for number in range(6)],
}
_SETTINGS = ("steps", "checkpoint_freq", "holdout_fraction", "uda_holdout_fraction", "task")
_PLACES = ("data_dir", "output_dir", "skip_model_save", "save_model_every_checkpoint")

# A trial, a draw, and the domains that were not trained on.
Slot = tuple[int, int, tuple[int, ...]]


@dataclass
class Sweep:
    settings: dict[str, Any]
    logs: dict[Slot, Log]

    @property
    def sample(self) -> Log:
        return next(iter(self.logs.values()))

    @cached_property
    def entry(self) -> DatasetEntry | None:
        entry = DATASETS[self.dataset] if self.dataset in _OURS.values() else None
        return entry if entry and len(entry.domains) == self.sample.domains else None

    @cached_property
    def dataset(self) -> str:
        return _dataset(self.sample)

    @cached_property
    def algorithm(self) -> str:
        name = self.sample.args.algorithm
        return {normalise_name(each): each for each in ALGORITHMS.names}.get(
            normalise_name(name), foreign_name(name)
        )

    @cached_property
    def domains(self) -> list[str]:
        known = list(self.entry.domains) if self.entry else _OTHER_DOMAINS.get(self.dataset, [])
        numbered = [f"env{at}" for at in range(self.sample.domains)]
        return known if len(known) == len(numbered) else numbered

    @cached_property
    def sizes(self) -> dict[tuple[int, str], int]:
        """The splits' sizes by domain and role, where the records bear out a published size."""
        if self.entry is None:
            return {}
        args, found = self.sample.args, {}
        for version in (self.entry.domains.values(), *self.entry.other_versions.values()):
            for domain, size in enumerate(version):
                outside = int(size * args.holdout_fraction)
                inside = size - outside - int((size - outside) * args.uda_holdout_fraction)
                for role, n in (("source", outside), ("target", inside)):
                    if _counted_out_of(n, self._accuracies(domain, role)):
                        found[domain, role] = n
        return found

    def _accuracies(self, domain: int, role: str) -> set[float]:
        logs = [log for log in self.logs.values() if role == "source" or domain in log.unseen]
        read = Log.outside if role == "source" else Log.inside
        return {read(log, step, domain) for log in logs for step in log.steps}


def _dataset(log: Log) -> str:
    return _OURS.get(normalise_name(log.args.dataset), foreign_name(log.args.dataset))


def _counted_out_of(n: int, accuracies: set[float]) -> bool:
    """Return whether each accuracy is a whole number out of n, and out of no smaller number."""
    counts = [round(each * n) for each in accuracies]
    whole = n > 0 and all(abs(each - round(each * n) / n) < 1e-7 for each in accuracies)
    return whole and gcd(n, *counts) == 1


def sweeps_of(logs: Sequence[Log], remarks: Remarks) -> Iterator[Sweep]:
    domains: dict[str, Log] = {}
    for log in logs:
        first = domains.setdefault(normalise_name(_dataset(log)), log)
        if first.domains != log.domains:
            raise InputError(
                f"{quoted(log.args.dataset)} has {first.domains} domains in {first.file}, and "
                f"{log.domains} in {log.file}. Import the two versions one at a time."
            )
    for settings, alike in _grouped([(_settings(log), log) for log in logs]):
        # Most of a fork's arguments only label a run. One that tells two rivals apart is more.
        rivals = [each for each in _by_slot(alike, by_seed=False).values() if len(each) > 1]
        telling = sorted({name for each in rivals for name in _differing(each)})
        keyed = [(settings | {name: _own(log).get(name) for name in telling}, log) for log in alike]
        for whole, members in _grouped(keyed):
            yield Sweep(whole, _one_each(members, remarks))


def _grouped(keyed: list[tuple[dict[str, Any], Log]]) -> list[tuple[dict[str, Any], list[Log]]]:
    groups: dict[str, tuple[dict[str, Any], list[Log]]] = {}
    for settings, log in keyed:
        key = digest(
            [
                normalise_name(_dataset(log)),
                normalise_name(foreign_name(log.args.algorithm)),
                settings,
            ]
        )
        groups.setdefault(key, (settings, []))[1].append(log)
    return list(groups.values())


def _settings(log: Log) -> dict[str, Any]:
    """Return a run's settings, with the hyperparameters that --hparams fixed."""
    fixed = log.args.hparams or {}
    try:
        fixed = dict(json.loads(fixed) if isinstance(fixed, str) else fixed)
    except (ValueError, TypeError, RecursionError):
        fixed = {"hparams": fixed}
    given = {name: getattr(log.args, name) for name in _SETTINGS}
    return _flat(fixed) | given | {"backbone": _backbone(log)}


def _backbone(log: Log) -> str:
    """Name the backbone, or return nothing where the records do not tell."""
    dataset, hparams = (
        normalise_name(log.args.dataset),
        _flat(log.args.model_extra or {}) | log.hparams,
    )
    for name in ("backbone", "arch"):
        if isinstance(hparams.get(name), str):
            return foreign_name(hparams[name][:100])
    if dataset in ("rotatedmnist", "coloredmnist"):
        return "mnist_cnn"
    if hparams.get("vit"):
        return "vit"
    if hparams.get("resnet18"):
        return "resnet18"
    usual = dataset in (*_OURS, *_OTHER_DOMAINS) and "resnet18" in hparams
    return "resnet50" if usual else ""


def _flat(values: dict[Any, Any]) -> dict[str, Any]:
    return {str(as_scalar(name)): as_scalar(value) for name, value in values.items()}


def _own(log: Log) -> dict[str, Any]:
    further = log.args.model_extra or {}
    return _flat({f"--{name}": value for name, value in further.items() if name not in _PLACES})


def _differing(logs: list[Log]) -> set[str]:
    first, *others = map(_own, logs)
    return {name for each in others for name in first | each if first.get(name) != each.get(name)}


def _by_slot(logs: list[Log], *, by_seed: bool) -> dict[Slot, list[Log]]:
    slots = defaultdict(list)
    for log in logs:
        trial = log.args.seed if by_seed else log.args.trial_seed
        slots[trial, log.args.hparams_seed, tuple(log.unseen)].append(log)
    return slots


def _one_each(logs: list[Log], remarks: Remarks) -> dict[Slot, Log]:
    """Keep one log for each slot. DomainBed would take the best checkpoint of them all."""
    slots = _by_slot(logs, by_seed=False)
    reseeded = any(len({log.args.seed for log in each}) > 1 for each in slots.values())
    if reseeded and len({(trial, draw) for trial, draw, _ in slots}) == 1:
        remarks.add("Runs that differ only in --seed count as trials", logs[0].file)
        slots = _by_slot(logs, by_seed=True)
    kept = {slot: max(each, key=lambda log: max(log.steps)) for slot, each in slots.items()}
    for slot, each in slots.items():
        for log in each:
            if log is not kept[slot]:
                remarks.add("Runs that repeat another's arguments are left out", log.file)
    return kept
