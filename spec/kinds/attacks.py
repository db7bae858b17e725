"""Attacks: clean accuracy, and accuracy under each attack at each ε."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from shiftproof.core.catalogue.attacks import (
    ATTACKS,
    GRADIENT_COST,
    check_epsilon,
    in_order,
    with_included,
)
from shiftproof.core.catalogue.configs import AttackSettings, RunSettings
from shiftproof.core.errors import InputError, about
from shiftproof.core.text.numbers import as_typed
from shiftproof.spec.field_types import Listed, choice
from shiftproof.spec.kinds.base import Epsilons, EvaluationKind, Fields, Metric, RowKey

if TYPE_CHECKING:
    from shiftproof.spec.schema import Spec


AttackNames = Annotated[
    Listed[Annotated[str, choice("attack", ATTACKS.names)]],
    AfterValidator(lambda names: list(in_order(names))),
]
_UNATTACKED = ("clean", "majority", "auroc", "ece")
# Six digits, or three colour images of 224×224.
_GALLERY_BYTES_PER_PIXEL, _MOST_GALLERY_BYTES = 36, 900_000


def attack_cost(run: RunSettings, attacks: Iterable[str]) -> float:
    """Guess the forward passes for one image at one radius.

    Every image meets the checks and FGSM. The dear attacks see only the survivors, and an
    undefended model has next to none.
    """
    surviving = 0.003 if run.model.epsilon is None and not run.given else 0.5
    return 1 + 2 * GRADIENT_COST + surviving * sum(each.cost for each in with_included(attacks))


class Attacks(EvaluationKind):
    config_type = AttackSettings

    @property
    def reserved_names(self) -> list[str]:
        fields = ["attacks", "epsilons", "max_examples", "max_source_examples"]
        return [*super().reserved_names, *fields]

    def axes(self, spec: "Spec", epsilons: Epsilons, trained_at: Epsilons) -> list[Sequence[Any]]:
        # With no attacks, a run still gives clean accuracy, unless σ asks for something else.
        clean = [] if spec.sigma else trained_at
        return [epsilons if spec.evaluate.attacks else clean, [None], [None]]

    def config(self, spec: "Spec", epsilon: float, smoothing: None, sigma: None) -> AttackSettings:
        asked = spec.evaluate
        with about("evaluate.epsilons"):
            if asked.epsilons and not asked.attacks:
                raise InputError("there is no attack to run at these radii. List one in attacks.")
            further = sorted({check_epsilon(each, spec.norm) for each in asked.epsilons})
        return AttackSettings(tuple(asked.attacks), epsilon, spec.norm, tuple(further))

    def steps(self, config: AttackSettings) -> Iterator[AttackSettings]:
        """Yield one for each radius, the smallest first: an example that has fallen stays so."""
        radii = config.radii
        return (replace(config, epsilon=r, epsilons=radii[:at]) for at, r in enumerate(radii))

    def cost(self, run: RunSettings) -> float:
        assert isinstance(run.measure, AttackSettings)
        return attack_cost(run, run.measure.attacks) * len(run.measure.radii)

    def stored_bytes(self, run: RunSettings, images: int) -> int:
        assert isinstance(run.measure, AttackSettings)
        gallery = min(_GALLERY_BYTES_PER_PIXEL * run.model.image_size**2, _MOST_GALLERY_BYTES)
        galleries = len(run.measure.radii) * bool(run.measure.attacks)
        return super().stored_bytes(run, images) + galleries * gallery

    def expected_rows(self, config: AttackSettings) -> list[RowKey]:
        attacked = [RowKey(name, r, config.norm) for name in config.attacks for r in config.radii]
        return [*map(RowKey, _UNATTACKED), *attacked]

    def row_identity(self, step: AttackSettings, metric: str) -> Fields:
        return vars(step) | {"attacks": None} if metric in step.attacks else {}

    def line_settings(self, config: AttackSettings, key: RowKey) -> Fields:
        if key.epsilon is None:
            return {}
        return {"smaller_epsilons": sum(radius < key.epsilon for radius in config.radii)}

    def label(self, config: AttackSettings) -> str:
        return f"attacks at ε {as_typed(config.epsilon)}" if config.attacks else "clean accuracy"

    def heading(self, row: Mapping[str, Any]) -> str:
        if row["epsilon"] is None:
            return "Accuracy, %"
        return (
            "Accuracy under attack, %: upper bounds on robustness, for the base classifier\n"
            f"{row['norm']} ε {as_typed(row['epsilon'])}"
        )

    def view(self, run: RunSettings) -> Fields:
        return {k: v for k, v in super().view(run).items() if k not in ("epsilon", "norm")}

    def from_view(self, run: Mapping[str, Any]) -> AttackSettings:
        shown = run["evaluate"]  # it lacks the norm, which no label or requirement reads
        return AttackSettings(shown["attacks"], run["epsilon"], "linf", shown["epsilons"])


ATTACKED = Attacks(
    "attacked",
    (
        Metric("clean", "clean accuracy", strength=1),
        Metric("majority", "share of the commonest class", score=False),
        Metric("auroc", "area under the ROC curve", percent=False, accuracy=False),
        Metric("ece", "expected calibration error", percent=False, accuracy=False, score=False),
        *(
            Metric(n, f"accuracy under {n}", bound="upper", axis="epsilon", strength=10 + at)
            for at, n in enumerate(ATTACKS.names)
        ),
    ),
    "shiftproof.worker.pipeline.evaluators.attacks:AttackEvaluator",
    options=None,
)
