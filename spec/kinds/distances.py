"""Distances: how far each held-out domain is from the others. `distance_runs` plans them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from shiftproof.core.catalogue.configs import DistanceSettings, RunSettings
from shiftproof.core.catalogue.distances import (
    D_AVG,
    DEFAULT_MAX_EXAMPLES,
    DISTANCES,
    find_features,
)
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import match
from shiftproof.spec.field_types import Listed, SpecSection, as_name, choice, whole
from shiftproof.spec.kinds.base import EvaluationKind, Fields, Metric, RowKey

_SHOWN = ("metric", "features", "targets")
_WITH_FEATURES = [name for name in DISTANCES if name != D_AVG]


def _features(given: object) -> object:
    if not isinstance(given, dict):
        return None if given is None else find_features(as_name(given))
    return {
        match("metric", metric, _WITH_FEATURES): find_features(as_name(name))
        for metric, name in given.items()
    }


class Distances(SpecSection):
    """How far each held-out domain is from the rest. `d_avg` is added wherever it is defined."""

    metrics: Annotated[
        Listed[Annotated[str, choice("distance", DISTANCES)]],
        Field(min_length=1),
        AfterValidator(lambda names: [name for name in DISTANCES if name in names]),
    ] = _WITH_FEATURES
    features: Annotated[str | dict[str, str] | None, BeforeValidator(_features)] = Field(
        None,
        description="inception, trained, a pretrained backbone or a model's id; or one per metric",
    )
    max_examples: Annotated[int, whole(4, 10_000_000)] | None = Field(
        DEFAULT_MAX_EXAMPLES, description="Per domain; null for all"
    )

    @field_validator("features")
    @classmethod
    def _name_listed_metrics(cls, given: object, info: ValidationInfo) -> object:
        for metric in given if isinstance(given, dict) else ():
            if metric not in info.data.get("metrics", DISTANCES):
                raise InputError(f"{metric} is not among the metrics. List it, or leave it out.")
        return given


class DomainDistances(EvaluationKind):
    config_type = DistanceSettings
    scope = "dataset"
    view_field = "distances"

    def expected_rows(self, config: DistanceSettings) -> list[RowKey]:
        return [RowKey(config.metric, config.epsilon, config.norm)]

    def label(self, config: DistanceSettings) -> str:
        return f"distance: {config.metric}"

    def view(self, run: RunSettings) -> Fields:
        return {n: getattr(run.measure, n) for n in _SHOWN} | {"max_examples": run.max_examples}

    def from_view(self, run: Mapping[str, Any]) -> DistanceSettings:
        return DistanceSettings(*map(run["distances"].get, _SHOWN))


DISTANCE = DomainDistances(
    "distance",
    tuple(Metric(name, name, percent=False, accuracy=False, score=False) for name in DISTANCES),
    "shiftproof.worker.pipeline.evaluators.distances:distance_rows",
    options=None,
)
