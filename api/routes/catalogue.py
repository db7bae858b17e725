"""The algorithms that a spec may name."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from shiftproof.api.paging import Page, Paging
from shiftproof.core.catalogue import hyperparameters
from shiftproof.core.catalogue.algorithms import ALGORITHMS, AlgorithmEntry

router = APIRouter(tags=["catalogue"])


class Distribution(BaseModel):
    """A draw for an integer is rounded down."""

    kind: str = Field(description="uniform or log_uniform, from low to high; or choice, of values")
    low: float | None = None
    high: float | None = None
    values: list[int | float] | None = None


class Hyperparameter(BaseModel):
    name: str
    description: str
    type: Literal["integer", "number"]
    minimum: float
    maximum: float
    default: int | float
    search: Distribution | None = Field(description="Null if every draw takes the default")
    digits_default: int | float = Field(description="The default on the digit datasets")
    digits_search: Distribution | None


class Algorithm(BaseModel):
    name: str
    description: str
    adversarial: bool
    steps: int
    min_sources: int
    hparams: list[Hyperparameter]


@router.get("/algorithms")
def list_algorithms(paging: Annotated[Paging, Query()]) -> Page[Algorithm]:
    return Page[Algorithm].cut_from([_algorithm(entry) for entry in ALGORITHMS], paging)


def _algorithm(entry: AlgorithmEntry) -> Algorithm:
    return Algorithm(
        name=entry.name,
        description=entry.description,
        adversarial=entry.adversarial,
        steps=entry.steps,
        min_sources=entry.min_sources,
        hparams=[
            Hyperparameter(
                name=each.name,
                description=each.description,
                type="integer" if each.whole else "number",
                minimum=each.low,
                maximum=each.high,
                default=each.default,
                search=_distribution(each),
                digits_default=on_digits.default,
                digits_search=_distribution(on_digits),
            )
            for each, on_digits in zip(entry.hparams(False), entry.hparams(True), strict=True)
        ],
    )


def _distribution(each: hyperparameters.Hyperparameter) -> Distribution | None:
    return Distribution(kind=each.search.kind, **asdict(each.search)) if each.search else None
