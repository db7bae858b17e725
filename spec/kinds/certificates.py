"""Certificates: the accuracy that randomized smoothing proves, at each radius."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from shiftproof.core.catalogue import smoothings
from shiftproof.core.catalogue.attacks import GRADIENT_COST
from shiftproof.core.catalogue.configs import CertificateSettings, RunSettings
from shiftproof.core.errors import about
from shiftproof.spec.field_types import Listed, MaxExamples, Real, SpecSection, choice, parsed
from shiftproof.spec.kinds.base import Epsilons, EvaluationKind, Fields, Metric, RowKey

if TYPE_CHECKING:
    from shiftproof.spec.schema import Spec

_SHOWN = ("samples", "alpha", "radii", "method", "attack")

# In forward passes: two searches of 20 gradients, each over 32 noisy copies.
_ATTACK_COST = 2 * 20 * 32 * GRADIENT_COST


class Certify(SpecSection):
    samples: Annotated[int, parsed(smoothings.check_samples)] = smoothings.DEFAULT_SAMPLES
    alpha: Annotated[float, parsed(smoothings.check_alpha)] = smoothings.DEFAULT_ALPHA
    radii: (
        Annotated[Listed[Annotated[Real, Field(ge=0)]], Field(max_length=smoothings.MAX_RADII)]
        | None
    ) = Field(None, description="By default seven from 0 to 3σ, as far as the samples reach")
    method: Annotated[str, choice("method", smoothings.METHODS)] = smoothings.DEFAULT_METHOD
    max_examples: MaxExamples | None = Field(500, description="Per environment; null for all")
    attack: bool = Field(False, description="Also attack the smoothed classifier at each radius")


class Certificates(EvaluationKind):
    config_type = CertificateSettings
    view_field = "certify"

    def axes(self, spec: "Spec", epsilons: Epsilons, trained_at: Epsilons) -> list[Sequence[Any]]:
        return [trained_at, spec.smoothing, spec.sigma or []]

    def config(self, spec: "Spec", epsilon: float, smoothing: str, sigma: float) -> Any:
        entry, asked = smoothings.SMOOTHINGS[smoothing], spec.certify
        with about("sigma"):
            entry.check_sigma(sigma)
        with about("certify.samples"):
            entry.ceiling(sigma, asked.samples, asked.alpha)
        with about("certify.radii"):
            radii = entry.radii(asked.radii, sigma, asked.samples, asked.alpha)
        if asked.attack:
            with about("certify.attack"):
                smoothings.require_attackable(smoothing)
        return CertificateSettings(
            sigma, smoothing, asked.samples, asked.alpha, radii, asked.method, asked.attack
        )

    def steps(self, config: CertificateSettings) -> Iterator[CertificateSettings]:
        """Yield the certificates, and then any attack on what they leave open."""
        return iter(dict.fromkeys([replace(config, attack=False), config]))

    def cost(self, run: RunSettings) -> float:
        asked = run.measure
        assert isinstance(asked, CertificateSettings)
        # Sequential sampling mostly stops long before its limit.
        usual = asked.samples if asked.method == smoothings.FIXED else 30 * asked.samples**0.5
        return float(min(asked.samples, usual)) + _ATTACK_COST * asked.attack

    def sample_sizes(self, spec: "Spec") -> Fields:
        return {"max_examples": spec.certify.max_examples}

    def expected_rows(self, config: CertificateSettings) -> list[RowKey]:
        key = RowKey("certified", sigma=config.sigma, smoothing=config.smoothing)
        # An early stop leaves the radius, and the class, unsettled.
        others = ("abstained", "acr") if config.method == smoothings.FIXED else ()
        certified = [key._replace(radius=radius) for radius in config.radii]
        attacked = [each._replace(metric="smoothed_pgd") for each in certified if config.attack]
        return [*certified, *(key._replace(metric=name) for name in others), *attacked]

    def line_settings(self, config: CertificateSettings, key: RowKey) -> Fields:
        return {name: getattr(config, name) for name in ("method", "samples", "alpha")}

    def label(self, config: CertificateSettings) -> str:
        return f"certificates at {config.smoothing} σ {config.sigma:g}"

    def heading(self, row: Mapping[str, Any]) -> str:
        what = "Certified accuracy at each radius, %: lower"
        if row["metric"] == "smoothed_pgd":
            what = "Accuracy under smoothed_pgd at each radius, %: upper"
        return (
            f"{what} bounds, for the smoothed classifier\n"
            "{smoothing} σ {sigma:g}, {method}, {samples:,} samples, α {alpha:g}; radii: {unit}"
        ).format_map({**row, **row["details"]})

    def view(self, run: RunSettings) -> Fields:
        return {n: getattr(run.measure, n) for n in _SHOWN} | {"max_examples": run.max_examples}

    def from_view(self, run: Mapping[str, Any]) -> CertificateSettings:
        return CertificateSettings(run["sigma"], run["smoothing"], *map(run["certify"].get, _SHOWN))


CERTIFIED = Certificates(
    "certified",
    (
        Metric("certified", "certified accuracy", bound="lower", axis="radius", strength=2),
        Metric("abstained", "abstentions", accuracy=False, score=False),
        Metric("acr", "average certified radius", percent=False, accuracy=False, bound="lower"),
        Metric("smoothed_pgd", "smoothed accuracy under attack", bound="upper", axis="radius"),
    ),
    "shiftproof.worker.pipeline.evaluators.certificates:CertificateEvaluator",
    options=None,
)
