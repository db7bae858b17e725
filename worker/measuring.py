"""Attack or certify a model in one environment, unless that has been done before."""

from dataclasses import asdict
from typing import NamedTuple

import safetensors.torch
from sqlalchemy import RowMapping
from torch import Tensor

from shiftproof.core.analysis.figures import Figure, attack_figures, certificate_figures
from shiftproof.core.attacks.cascade import attack_cost, attack_examples
from shiftproof.core.catalogue.recipes import MEASURING_VERSION, AttackSettings, RunSettings
from shiftproof.core.certification.certifier import certificate_cost, certify_examples
from shiftproof.core.datasets.base import Split
from shiftproof.core.hashing import derive_seed, digest
from shiftproof.core.progress import Progress
from shiftproof.store.tables import evaluations
from shiftproof.worker.job import Job
from shiftproof.worker.models import Model


class Measured(NamedTuple):
    figures: list[Figure]
    warnings: list[str]
    # One entry for each example.
    outcomes: dict[str, Tensor]


def measuring_cost(run: RunSettings, classes: int) -> float:
    """A guess, for one image, in forward passes."""
    if not isinstance(run.measure, AttackSettings):
        return certificate_cost(run.measure)
    # The dear attacks see only the survivors, and an undefended model has few.
    surviving = 0.02 if run.model.epsilon is None else 0.7
    return 1 + surviving * attack_cost(run.measure, classes)


def measure(
    job: Job, run: RunSettings, model: Model, split: Split, progress: Progress
) -> RowMapping:
    domain = split.domain
    sample = [domain.name, domain.fingerprint, len(split)]
    identity = digest([MEASURING_VERSION, model.id, sample, asdict(run.measure)])
    row = job.find(evaluations, identity)
    if row is None:
        measured = _measure(job, run, model, split, progress)
        examples = {"index": split.indices.clone(), "label": split.labels}
        content = safetensors.torch.save(examples | measured.outcomes)
        new = {
            "id": identity,
            "model_id": model.id,
            "environment": domain.name,
            "figures": [asdict(figure) for figure in measured.figures],
            "warnings": measured.warnings,
            "artifact": job.artifacts.put(f"evaluations/{identity}", content),
        }
        row = job.keep(evaluations, new)
    progress(1.0)
    return row


def _measure(
    job: Job, run: RunSettings, model: Model, split: Split, progress: Progress
) -> Measured:
    labels, settings = split.labels, run.measure
    seed = derive_seed(run.model.seed, split.domain.name)
    if isinstance(settings, AttackSettings):
        job.begin(f"attacking {split.domain.name}")
        attacked = attack_examples(model.network, split, labels, settings, seed, progress)
        return Measured(attack_figures(attacked, labels), attacked.warnings, attacked.robust)
    job.begin(f"certifying {split.domain.name}")
    certified = certify_examples(model.network, split, labels, settings, seed, progress)
    return Measured(
        certificate_figures(certified, labels, settings),
        certified.warnings,
        {name: getattr(certified, name) for name in ("radius", "prediction", "samples")},
    )
