"""Minimum distance: the median of each image's smallest fooling perturbation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from shiftproof.core.catalogue.attacks import GRADIENT_COST
from shiftproof.core.catalogue.configs import OptionSettings, RunSettings
from shiftproof.spec.field_types import MaxExamples, SpecSection
from shiftproof.spec.kinds.base import EvaluationKind, Fields, Metric, RowKey

if TYPE_CHECKING:
    from shiftproof.spec.schema import Spec

_USUAL_STEPS = 150


class Options(SpecSection):
    """true, or an object with a `max_examples` of its own."""

    max_examples: MaxExamples | None = Field(None, description="In place of evaluate's")


class MinDistance(EvaluationKind):
    def config(self, spec: "Spec", epsilon: float, smoothing: None, sigma: None) -> OptionSettings:
        return OptionSettings(self.name, {"norm": spec.norm})

    def sample_sizes(self, spec: "Spec") -> Fields:
        return self.own_sample_sizes(spec)

    def cost(self, run: RunSettings) -> float:
        return _USUAL_STEPS * GRADIENT_COST

    def expected_rows(self, config: OptionSettings) -> list[RowKey]:
        return [RowKey(self.name, norm=config.options["norm"])]

    def row_identity(self, step: OptionSettings, metric: str) -> Fields:
        return dict(step.options)

    def line_settings(self, config: OptionSettings, key: RowKey) -> Fields:
        return {}

    def label(self, config: OptionSettings) -> str:
        return f"minimum distances in {config.options['norm']}"

    def heading(self, row: Mapping[str, Any]) -> str:
        return (
            "Median distance to a wrong answer: an upper bound, with 0 for a misclassified image\n"
            f"{row['norm']}, in pixel units"
        )


MIN_DISTANCE = MinDistance(
    "min_distance",
    (
        Metric(
            "min_distance",
            "median distance to a wrong answer",
            percent=False,
            accuracy=False,
            bound="upper",
            strength=3,
            digits=".4g",
        ),
    ),
    "shiftproof.worker.pipeline.evaluators.min_distance:MinDistanceEvaluator",
    Options,
)
