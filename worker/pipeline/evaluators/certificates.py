"""Certify a model in one environment."""

from typing import Any

from shiftproof.core.analysis.metrics import MetricValue, certificate_metrics
from shiftproof.core.certification import smoothed_pgd
from shiftproof.core.certification.certifier import certify_examples
from shiftproof.worker.pipeline.evaluators.base import Evaluator, Measurement, Outcomes, Task


class CertificateEvaluator(Evaluator):
    verb = "certifying"

    def run(self, task: Task) -> Measurement:
        if task.config.attack:
            return self._attack(task)
        given = (task.network, task.split, task.split.labels, task.config, task.seed, task.progress)
        found = certify_examples(*given, task.checkpointer)
        outcomes = {name: getattr(found, name) for name in ("radius", "prediction", "samples")}
        # The API draws curves from these, without opening the artifact.
        radii = sorted(found.radius[found.radius >= 0].tolist())
        return Measurement(outcomes | found.clean.outcomes, found.warnings, {"radii": radii})

    def _attack(self, task: Task) -> Measurement:
        assert task.earlier is not None
        kept = {name: task.earlier[name] for name in ("radius", "samples")}
        given = (task.network, task.split, task.split.labels, kept["radius"], task.config)
        broken, warnings = smoothed_pgd.break_radii(
            *given, task.seed, task.progress, task.checkpointer
        )
        return Measurement(kept | {"broken_radius": broken}, warnings, {})

    def metrics(self, outcomes: Outcomes, config: Any, details: Any) -> list[MetricValue]:
        return certificate_metrics(outcomes, config)
