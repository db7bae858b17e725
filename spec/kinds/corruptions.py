"""Corruptions: accuracy on corrupted images, and under attack on them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from shiftproof.core.catalogue import corruptions
from shiftproof.core.catalogue.configs import OptionSettings, RunSettings
from shiftproof.core.errors import InputError
from shiftproof.core.text.numbers import as_typed, counted
from shiftproof.spec.field_types import Listed, MaxExamples, Name, SpecSection
from shiftproof.spec.kinds.attacks import AttackNames, attack_cost
from shiftproof.spec.kinds.base import Epsilons, EvaluationKind, Fields, Metric, RowKey

if TYPE_CHECKING:
    from shiftproof.spec.schema import Spec

METRIC = "corrupted"
_PLACE = ("corruption", "severity")


def _named(given: list[str]) -> list[str]:
    if not given:
        raise InputError("the list is empty. Give all, some names, or leave corruptions out.")
    return corruptions.named(given)


class Options(SpecSection):
    """all, some names, or an object with `names`, and `attacks` or `max_examples` of its own."""

    names: Annotated[Listed[Name], AfterValidator(_named)] = Field(corruptions.CORRUPTIONS.built_in)
    attacks: AttackNames | None = Field(None, description="In place of evaluate's")
    max_examples: MaxExamples | None = Field(None, description="In place of evaluate's")


class Corruptions(EvaluationKind):
    steps_build_on_each_other = False

    @property
    def reserved_names(self) -> list[str]:
        return [*super().reserved_names, "severities"]

    def read_shorthand(self, given: object) -> object:
        if (word := str(given).strip().lower()) in ("true", "false", "none"):
            return {} if word == "true" else False
        return {"names": given}

    def axes(self, spec: "Spec", epsilons: Epsilons, trained_at: Epsilons) -> list[Sequence[Any]]:
        return super().axes(spec, epsilons, epsilons if self.attacks(spec) else trained_at)

    def attacks(self, spec: "Spec") -> list[str]:
        """Return the attacks that the spec runs on corrupted images."""
        if not isinstance(asked := spec.evaluate.kinds.get(self.name), Options):
            return []
        return spec.evaluate.attacks if asked.attacks is None else asked.attacks

    def config(self, spec: "Spec", epsilon: float, smoothing: None, sigma: None) -> OptionSettings:
        options = {
            "names": vars(spec.evaluate.kinds[self.name])["names"],
            "severities": sorted(spec.evaluate.severities or corruptions.SEVERITIES),
        }
        if attacks := self.attacks(spec):
            options |= {"attacks": attacks, "epsilon": epsilon, "norm": spec.norm}
        return OptionSettings(self.name, options)

    def sample_sizes(self, spec: "Spec") -> Fields:
        return self.own_sample_sizes(spec)

    def steps(self, config: OptionSettings) -> Iterator[OptionSettings]:
        threat = dict(config.options)
        for place in product(threat.pop("names"), threat.pop("severities")):
            yield OptionSettings(self.name, threat | dict(zip(_PLACE, place, strict=True)))

    def cost(self, run: RunSettings) -> float:
        assert isinstance(run.measure, OptionSettings)
        asked = run.measure.options
        each = attack_cost(run, asked.get("attacks", ()))
        return each * len(asked["names"]) * len(asked["severities"])

    def expected_rows(self, config: OptionSettings) -> list[RowKey]:
        asked = config.options
        keys = [RowKey(METRIC)]
        keys += [RowKey(name, asked["epsilon"], asked["norm"]) for name in asked.get("attacks", ())]
        return [
            key._replace(corruption=name, severity=severity)
            for name, severity, key in product(asked["names"], asked["severities"], keys)
        ]

    def row_identity(self, step: OptionSettings, metric: str) -> Fields:
        threat = () if metric == METRIC else ("epsilon", "norm")
        return {name: step.options[name] for name in (*_PLACE, *threat)}

    def line_settings(self, config: OptionSettings, key: RowKey) -> Fields:
        return {}

    def label(self, config: OptionSettings) -> str:
        epsilon = config.options.get("epsilon")
        attacked = "" if epsilon is None else f", attacked at ε {as_typed(epsilon)}"
        return counted(len(config.options["names"]), "corruption") + attacked

    def heading(self, row: Mapping[str, Any]) -> str:
        if row["epsilon"] is None:
            return "Accuracy on corrupted images, %, by severity"
        return (
            f"Accuracy under {row['metric']} on corrupted images, %, by severity: upper bounds\n"
            f"{row['norm']} ε {as_typed(row['epsilon'])}"
        )


CORRUPTED = Corruptions(
    "corruptions",
    (Metric(METRIC, "accuracy"),),
    "shiftproof.worker.pipeline.evaluators.corruptions:CorruptionEvaluator",
    Options,
)
