"""Attack or certify a model in one environment, unless that has been done before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from shiftproof.core.analysis.metrics import MetricValue, attack_metrics, certificate_metrics
from shiftproof.core.attacks.cascade import attack_cost, attack_examples
from shiftproof.core.catalogue import plugins
from shiftproof.core.catalogue.configs import (
    MEASURING_VERSION,
    AttackSettings,
    CertificateSettings,
    EvaluationConfig,
    RunSettings,
)
from shiftproof.core.certification.certifier import certificate_cost, certify_examples
from shiftproof.core.checkpointing import Checkpointer
from shiftproof.core.datasets.base import Dataset, Split
from shiftproof.core.errors import code_of
from shiftproof.core.hashing import derive_seed, digest, digest_bytes
from shiftproof.core.model_wrapper import GRADIENT_COST
from shiftproof.core.progress import Progress, divide
from shiftproof.spec.cache_keys import LookupKeys
from shiftproof.store.db.tables import evaluations
from shiftproof.worker.context.run_context import RunContext, Stored
from shiftproof.worker.pipeline.training import Model

Outcomes = dict[str, Tensor]


class Evaluation(NamedTuple):
    id: str
    environment: str
    question: EvaluationConfig
    figures: list[MetricValue]
    warnings: list[str]
    device: str


def measuring_cost(run: RunSettings, classes: int) -> float:
    """A guess, for one image, in forward passes."""
    if isinstance(run.measure, CertificateSettings):
        return certificate_cost(run.measure)
    assert isinstance(run.measure, AttackSettings)
    # Every image meets the checks and FGSM. The dear attacks see only the survivors, and an
    # undefended model has next to none.
    surviving = 0.003 if run.model.epsilon is None else 0.7
    each = 1 + 2 * GRADIENT_COST + surviving * attack_cost(run.measure, classes)
    return each * len(run.questions)


def _examples(split: Split) -> Outcomes:
    examples = {"index": split.indices.clone(), "label": split.labels}
    if split.groups is not None:
        examples["group"] = torch.from_numpy(np.unique(split.groups, return_inverse=True)[1])
    return examples


@dataclass(frozen=True)
class ModelEvaluator:
    job: RunContext
    run: RunSettings
    model: Model
    dataset: Dataset

    @cached_property
    def overview(self) -> LookupKeys:
        return LookupKeys(self.dataset.contents)

    def measure_all(self, splits: Sequence[Split], progress: Progress) -> list[Evaluation]:
        parts = zip(splits, divide(progress, list(map(len, splits))), strict=True)
        return [evaluation for split, part in parts for evaluation in self._measure(split, part)]

    def _measure(self, split: Split, progress: Progress) -> Iterator[Evaluation]:
        """One evaluation for each radius of attack, the smallest first, or one of certificates."""
        job, domain, questions = self.job, split.domain, self.run.questions
        # What it rests on: the sample and, from the second radius, the evaluation before.
        basis: object = [domain.name, domain.fingerprint, len(split), *self._beyond_size(split)]
        earlier = None
        # A doubt at one radius holds at the larger ones, which inherit its verdicts.
        warnings: list[str] = []
        for question, part in zip(questions, divide(progress, [1] * len(questions)), strict=True):
            identity = digest([MEASURING_VERSION, self.model.id, basis, question.identifying()])
            identity, stored = job.recall(evaluations, identity)
            if stored is None:
                stored = self._answer(identity, question, split, earlier, part)
            part(1.0)

            basis, earlier, kept = identity, safetensors.torch.load(stored.content), stored.row
            codes = {code_of(text) for text in kept["warnings"]}
            warnings = [
                *kept["warnings"],
                *(text for text in warnings if code_of(text) not in codes),
            ]
            if isinstance(question, AttackSettings):
                figures = attack_metrics(earlier, question, kept["details"])
            else:
                figures = certificate_metrics(earlier, question)
            yield Evaluation(identity, domain.name, question, figures, warnings, kept["device"])

    def _beyond_size(self, split: Split) -> list[object]:
        """What else fixes the sample. Nothing does if it is the start of DomainBed's, ungrouped."""
        name, given = split.domain.name, self.run.given
        parts = (
            self.dataset.splits(name) if given and given.uploaded else [self.dataset.scored(name)]
        )
        usual = torch.cat([part.indices for part in parts])[: len(split)]
        if split.groups is None and torch.equal(usual, split.indices):
            return self._beyond_model()
        examples = digest_bytes(safetensors.torch.save(_examples(split)))
        return [*self._beyond_model(), examples]

    def _beyond_model(self) -> list[object]:
        """What a trained model's id fixes, and an uploaded one's does not."""
        run = self.run
        if run.given is None or not run.given.uploaded:
            return []
        return [run.model.dataset, run.model.seed, plugins.fingerprints(vars(run.model))]

    def _answer(
        self,
        identity: str,
        question: EvaluationConfig,
        split: Split,
        earlier: Outcomes | None,
        progress: Progress,
    ) -> Stored:
        environment = split.domain.name
        row = {
            "id": identity,
            "model_id": self.model.id,
            "environment": environment,
            "lookup": self.overview.evaluation(self.model.id, self.run, environment, question),
            "device": self.model.device.type,
        }
        with self.job.resumable(identity) as bookmark:
            outcomes, found = self._ask(question, split, earlier, progress, bookmark)
            content = safetensors.torch.save(_examples(split) | outcomes)
            return self.job.keep(evaluations, row | found, content)

    def _ask(
        self,
        question: EvaluationConfig,
        split: Split,
        earlier: Outcomes | None,
        progress: Progress,
        bookmark: Checkpointer,
    ) -> tuple[Outcomes, dict[str, Any]]:
        """Each example's outcomes, and what is known of them all."""
        given = (self.model.network, split, split.labels)
        seed = derive_seed(self.run.model.seed, split.domain.name)
        if isinstance(question, AttackSettings):
            self.job.begin(f"attacking {split.domain.name}")
            attacked = attack_examples(
                *given,
                question,
                seed,
                progress,
                earlier=earlier,
                bookmark=bookmark,
                with_gallery=True,
            )
            # The API finds galleries by this entry, without opening every artifact.
            details = attacked.details | {"gallery": attacked.fooled_by}
            known = {"warnings": attacked.warnings, "details": details}
            return attacked.robust | attacked.gallery, known
        self.job.begin(f"certifying {split.domain.name}")
        certified = certify_examples(*given, question, seed, progress, bookmark)
        outcomes = {name: getattr(certified, name) for name in ("radius", "prediction", "samples")}
        # The API draws curves from these, without opening the artifact.
        radii = sorted(certified.radius[certified.radius >= 0].tolist())
        return outcomes, {"warnings": certified.warnings, "details": {"radii": radii}}
