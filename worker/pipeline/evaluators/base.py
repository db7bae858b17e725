"""`Evaluator`: what a worker runs of a kind of evaluation. Importing this loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from shiftproof.core.analysis.metrics import MetricValue, accuracy
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.progress import Progress
from shiftproof.spec.kinds.base import EvaluationKind

if TYPE_CHECKING:
    from torch import Tensor, nn

    from shiftproof.core.checkpointing import Checkpointer
    from shiftproof.core.datasets.base import Split
    from shiftproof.core.sanity_checks import CleanPass

# One value for each example, by name.
Outcomes = dict[str, "Tensor"]


class Task(NamedTuple):
    """One step of a run, in one environment."""

    network: "nn.Module"
    split: "Split"
    config: Any
    seed: int
    # The outcomes of the step before, if there is one.
    earlier: Outcomes | None
    progress: Progress
    checkpointer: "Checkpointer"


class Measurement(NamedTuple):
    """What is stored of a task."""

    outcomes: Outcomes
    warnings: list[str]
    details: dict[str, Any]


@dataclass(frozen=True)
class Evaluator:
    """Measures a model in one environment. For accuracies, a subclass needs only `score`."""

    kind: EvaluationKind
    # What a run's stage is called meanwhile.
    verb = "evaluating"

    def score(
        self,
        model: Callable[["Tensor"], "Tensor"],
        images: "Tensor",
        labels: "Tensor",
        **options: Any,
    ) -> Outcomes:
        """Return, for each metric, whether each image of a batch is answered right."""
        raise NotImplementedError

    def run(self, task: Task) -> Measurement:
        """Freeze and seed the model, run the trust checks, and call `score` on each batch."""
        import torch

        from shiftproof.core import sanity_checks
        from shiftproof.core.model_wrapper import frozen_model

        split, labels = task.split, task.split.labels
        with frozen_model(task.network, task.seed) as model:
            model.fit_chunks(split)
            model.on_pass = lambda _: task.progress(0.0)
            predictions = sanity_checks.clean_pass(model, split, labels).predictions
            sanity_checks.check_collapse(model, predictions, labels)

            def score(at: "Tensor") -> Outcomes:
                batch = split[at].to(model.device), labels[at].to(model.device)
                task.progress(int(at[0]) / len(split))
                return self.score(model, *batch, **task.config.options)

            batches = list(model.chunker.map(score, torch.arange(len(split))))
        outcomes = {name: torch.cat([each[name] for each in batches]).cpu() for name in batches[0]}
        for metric in self.kind.metrics:
            found = outcomes.get(metric.name)
            if metric.accuracy and (
                found is None or (found.dtype, found.shape) != (torch.bool, labels.shape)
            ):
                raise ShiftproofError(
                    f"{self.kind.implementation} must give {metric.name} a boolean for each image."
                )
        return Measurement(outcomes, model.warnings, {})

    def completed(
        self, outcomes: Outcomes, config: Any, clean_pass: Callable[[], "CleanPass"]
    ) -> Outcomes:
        """Add to stored outcomes what the release that stored them did not keep."""
        return outcomes

    def metrics(
        self, outcomes: Outcomes, config: Any, details: dict[str, Any]
    ) -> list[MetricValue]:
        """Return the figures of a stored measurement, whose `outcomes` include `label`."""
        return [accuracy(m.name, outcomes[m.name], outcomes) for m in self.kind.metrics]
