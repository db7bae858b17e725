"""The spec as it is posted. Checks that need the whole grid are in `plan`."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator

from shiftproof.core.catalogue import numbers, smoothings
from shiftproof.core.catalogue.algorithms import ALGORITHMS, SELECTION_METRICS, SELECTIONS
from shiftproof.core.catalogue.attacks import ATTACKS, DEFAULT_ATTACKS, NORMS, in_order
from shiftproof.core.catalogue.backbones import BACKBONES
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.names import fold
from shiftproof.core.errors import InputError
from shiftproof.store.fields import Axis, Listed, Name, Real, Section, Text, choice, parsed, whole

ALL = "all"
PUBLISHED = "published"

Steps = Annotated[int, whole(1, 10_000_000)]
MaxExamples = Annotated[int, whole(1, 10_000_000)]


class Train(Section):
    """A field left out takes the published value for the dataset and algorithm."""

    steps: Steps | None = None
    batch_size: Annotated[int, whole(1, 4096)] | None = Field(None, description="Per domain")
    image_size: Annotated[int, whole(8, 1024)] | None = None
    weights: Name | None = Field(PUBLISHED, description="A timm tag, or null for random weights")
    checkpoint_every: Steps | None = None
    hparams: dict[str, Any] = Field({}, description="Listed by GET /algorithms")


class Search(Section):
    draws: Annotated[int, whole(1, 1)] = 1
    selection: Annotated[str, choice("selection", SELECTIONS)] = SELECTIONS[0]
    metric: Annotated[str, choice("metric", SELECTION_METRICS)] | None = Field(
        None, description="By default robust for adversarial algorithms, else clean"
    )


class Evaluate(Section):
    attacks: Annotated[
        Listed[Annotated[str, choice("attack", ATTACKS.names)]],
        AfterValidator(lambda names: list(in_order(names))),
    ] = list(DEFAULT_ATTACKS)
    max_examples: MaxExamples | None = Field(None, description="Per environment; null for all")


class Certify(Section):
    samples: Annotated[int, parsed(smoothings.check_samples)] = smoothings.DEFAULT_SAMPLES
    alpha: Annotated[float, parsed(smoothings.check_alpha)] = smoothings.DEFAULT_ALPHA
    radii: (
        Annotated[Listed[Annotated[Real, Field(ge=0)]], Field(max_length=smoothings.MAX_RADII)]
        | None
    ) = Field(None, description="By default seven from 0 to 3σ, as far as the samples reach")
    method: Annotated[str, choice("method", smoothings.METHODS)] = smoothings.DEFAULT_METHOD
    max_examples: MaxExamples | None = Field(500, description="Per environment; null for all")


class Spec(Section):
    """An experiment. Fields that take a list multiply into a grid of runs."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "dataset": "rotated_digits",
                    "held_out": "30",
                    "algorithm": ["erm", "at"],
                    "evaluate": {"attacks": ["pgd"]},
                }
            ]
        }
    )

    dataset: Annotated[str, choice("dataset", DATASETS.names)]
    held_out: Axis[Name] = Field([ALL], description="A domain, or all for each in turn")
    algorithm: Axis[Annotated[str, choice("algorithm", ALGORITHMS.names)]] = ["erm"]
    epsilon: Axis[Real] | None = Field(None, description="In pixel units: 0.1, or '4/255'")
    norm: Annotated[str, choice("norm", NORMS)] = "linf"
    sigma: Axis[Real] | None = Field(None, description="Also train with this noise, and certify")
    smoothing: Axis[Annotated[str, choice("smoothing", smoothings.SMOOTHINGS.names)]] = ["pixel"]
    backbone: Axis[Annotated[str, choice("backbone", BACKBONES.names)]] | None = None
    seed: Axis[Annotated[int, parsed(numbers.seed)]] = [0]
    train: Train = Train()
    search: Search = Search()
    evaluate: Evaluate = Evaluate()
    certify: Certify = Certify()
    name: Text | None = None
    tags: Annotated[Listed[Text], Field(max_length=50)] = []
    priority: Annotated[int, whole(-1000, 1000)] = Field(0, description="Higher runs sooner")

    @field_validator("held_out")
    @classmethod
    def _name_domains(cls, given: list[str], info: ValidationInfo) -> list[str]:
        if "dataset" not in info.data:
            return given
        dataset = DATASETS[info.data["dataset"]]
        try:
            names = [ALL if fold(name) == ALL else dataset.domain(name) for name in given]
        except InputError as error:
            message = f"{error} Or give {ALL!r} for each in turn."
            raise InputError(message, choices=[*error.choices, ALL]) from None
        return [ALL] if ALL in names else list(dict.fromkeys(names))
