"""Score, and perhaps attack, a model under one corruption at one severity."""

from collections.abc import Mapping
from typing import Any

from shiftproof.core.analysis.metrics import MetricValue, accuracy, robust_accuracies
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.corruptions.apply import corrupted_sample
from shiftproof.core.errors import code_of
from shiftproof.core.model_wrapper import placement
from shiftproof.core.progress import divide
from shiftproof.core.warning_codes import ONE_CLASS
from shiftproof.spec.kinds.corruptions import METRIC
from shiftproof.worker.pipeline.evaluators.base import Evaluator, Measurement, Outcomes, Task


def _attacks(options: Mapping[str, Any]) -> AttackSettings:
    if "attacks" not in options:
        return AttackSettings((), 0, "linf")
    return AttackSettings(tuple(options["attacks"]), options["epsilon"], options["norm"])


class CorruptionEvaluator(Evaluator):
    verb = "corrupting"

    def run(self, task: Task) -> Measurement:
        network, split, asked = task.network, task.split, task.config.options
        device, _ = placement([*network.parameters(), *network.buffers()])
        corrupting, scoring = divide(task.progress, [1, 20 if "attacks" in asked else 1])
        corruption = asked["corruption"], asked["severity"], task.seed
        with corrupted_sample(split, *corruption, device, corrupting) as images:
            given = (network, images, split.labels, _attacks(asked), task.seed, scoring)
            found = attack_examples(*given, checkpointer=task.checkpointer)
        outcomes = found.robust | found.clean.outcomes
        outcomes[METRIC] = outcomes.pop("clean")
        # The usual text would read as if the model had learnt nothing.
        warnings = [
            f"{ONE_CLASS}: under some corruption, every answer is one class"
            if code_of(text) == ONE_CLASS
            else text
            for text in found.warnings
        ]
        return Measurement(outcomes, warnings, found.details)

    def metrics(self, outcomes: Outcomes, config: Any, details: Any) -> list[MetricValue]:
        attacked = robust_accuracies(outcomes, _attacks(config.options).attacks, details)
        return [accuracy(METRIC, outcomes[METRIC], outcomes), *attacked]
