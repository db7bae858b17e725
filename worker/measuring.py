"""Attack or certify a model in one environment, unless that has been done before."""

from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from shiftproof.core.analysis.figures import Figure, attack_figures, certificate_figures
from shiftproof.core.attacks.cascade import attack_cost, attack_examples
from shiftproof.core.catalogue.recipes import MEASURING_VERSION, AttackSettings, RunSettings
from shiftproof.core.certification.certifier import certificate_cost, certify_examples
from shiftproof.core.datasets.base import Split
from shiftproof.core.hashing import derive_seed, digest
from shiftproof.core.progress import Progress
from shiftproof.core.subject import GRADIENT_COST
from shiftproof.store.keys import Overview
from shiftproof.store.tables import evaluations
from shiftproof.worker.job import Job
from shiftproof.worker.models import Model


class Evaluation(NamedTuple):
    id: str
    environment: str
    figures: list[Figure]
    warnings: list[str]
    device: str


def measuring_cost(run: RunSettings, classes: int) -> float:
    """A guess, for one image, in forward passes."""
    if not isinstance(run.measure, AttackSettings):
        return certificate_cost(run.measure)
    # Every image meets the checks and FGSM. The dear attacks see only the survivors, and an
    # undefended model has next to none.
    surviving = 0.003 if run.model.epsilon is None else 0.7
    return 1 + 2 * GRADIENT_COST + surviving * attack_cost(run.measure, classes)


def measure(
    job: Job, run: RunSettings, model: Model, split: Split, overview: Overview, progress: Progress
) -> Evaluation:
    domain, settings = split.domain, run.measure
    sample = [domain.name, domain.fingerprint, len(split)]
    identity, stored = job.recall(
        evaluations, digest([MEASURING_VERSION, model.id, sample, run.question])
    )
    if stored is None:
        outcomes, found = _measure(job, run, model, split, progress)
        row = {"id": identity, "model_id": model.id, "environment": domain.name}
        row["lookup"] = overview.evaluation(model.id, run, domain.name)
        examples = {"index": split.indices.clone(), "label": split.labels}
        content = safetensors.torch.save(examples | outcomes)
        stored = job.keep(evaluations, row | found | {"device": model.device.type}, content)
    progress(1.0)

    outcomes = safetensors.torch.load(stored.content)
    if isinstance(settings, AttackSettings):
        figures = attack_figures(outcomes, settings, stored.row["details"])
    else:
        figures = certificate_figures(outcomes, settings)
    return Evaluation(identity, domain.name, figures, stored.row["warnings"], stored.row["device"])


def _measure(
    job: Job, run: RunSettings, model: Model, split: Split, progress: Progress
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Each example's outcomes, and what is known of them all."""
    labels, settings = split.labels, run.measure
    seed = derive_seed(run.model.seed, split.domain.name)
    if isinstance(settings, AttackSettings):
        job.begin(f"attacking {split.domain.name}")
        attacked = attack_examples(model.network, split, labels, settings, seed, progress)
        return attacked.robust, {"warnings": attacked.warnings, "details": attacked.details}
    job.begin(f"certifying {split.domain.name}")
    certified = certify_examples(model.network, split, labels, settings, seed, progress)
    outcomes = {name: getattr(certified, name) for name in ("radius", "prediction", "samples")}
    return outcomes, {"warnings": certified.warnings, "details": {}}
