"""Attack a model in one environment, at one radius."""

from collections.abc import Callable
from typing import Any

from shiftproof.core.analysis.metrics import MetricValue, attack_metrics
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.sanity_checks import CleanPass
from shiftproof.worker.pipeline.evaluators.base import Evaluator, Measurement, Outcomes, Task


class AttackEvaluator(Evaluator):
    verb = "attacking"

    def run(self, task: Task) -> Measurement:
        given = (task.network, task.split, task.split.labels, task.config, task.seed, task.progress)
        found = attack_examples(
            *given, earlier=task.earlier, checkpointer=task.checkpointer, with_gallery=True
        )
        # The API finds galleries by this entry, without opening every artifact.
        details = found.details | {"gallery": found.fooled_by}
        outcomes = found.robust | found.gallery | found.clean.outcomes
        # What fell at a smaller ε was not attacked again.
        earlier = (task.earlier or {}).get("attacked_prediction", found.answers)
        outcomes["attacked_prediction"] = found.answers.where(found.answers >= 0, earlier)
        return Measurement(outcomes | found.clean.ranks(task.split.labels), found.warnings, details)

    def completed(
        self, outcomes: Outcomes, config: Any, clean_pass: Callable[[], CleanPass]
    ) -> Outcomes:
        if "placement" in outcomes or config.epsilons:  # only the first radius gives class metrics
            return outcomes
        look = clean_pass()
        return outcomes | look.outcomes | look.ranks(outcomes["label"])

    def metrics(self, outcomes: Outcomes, config: Any, details: Any) -> list[MetricValue]:
        return attack_metrics(outcomes, config, details)
