"""Certified-accuracy curves, and their envelope over σ."""

from statistics import fmean
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.paging import Page, Paging
from shiftproof.core.analysis.envelope import curve, envelope
from shiftproof.core.catalogue.smoothings import FIXED, SMOOTHINGS
from shiftproof.core.warning_codes import has_one_answer
from shiftproof.store.results.certificates import Member, families

router = APIRouter(tags=["results"], route_class=Offloaded)


class Curve(BaseModel):
    run_id: str
    sigma: float
    accuracy: list[float] = Field(description="A lower bound at each of the family's radii")
    settled: list[bool] = Field(description="False where an early stop may leave it well short")
    acr: float | None = Field(description="The average certified radius, from `fixed` only")
    n: int


class Side(BaseModel):
    """The target's figures, or the unweighted mean of the sources'."""

    curves: list[Curve]
    envelope: list[float] = Field(description="The best curve at each radius: no one classifier")
    envelope_sigma: list[float]

    @classmethod
    def of(cls, members: list[Member], role: str, radii: list[float]) -> Self:
        curves = [
            Curve(
                run_id=member.run_id,
                sigma=member.certificate.sigma,
                accuracy=curve(found, radii),
                settled=list(map(member.certificate.settles, radii)),
                acr=fmean(each.average_radius for each in found)
                if member.certificate.method == FIXED
                else None,
                n=sum(each.n for each in found),
            )
            for member in members
            if (found := member.environments.get(role))
        ]
        useless = [each.certificate.sigma for each in members if has_one_answer(each.warnings)]
        best, sigmas = envelope({each.sigma: each.accuracy for each in curves}, useless)
        return cls(curves=curves, envelope=best, envelope_sigma=sigmas)


class Family(BaseModel):
    """The certified runs that differ only in σ."""

    dataset: str
    algorithm: str
    model: str | None = Field(description="An uploaded model's name")
    backbone: str
    held_out: str
    seed: int
    selection: str
    train_epsilon: float | None
    smoothing: str
    unit: str
    classifier: Literal["smoothed"] = "smoothed"
    method: str
    samples: int
    alpha: float
    radii: list[float] = Field(description="The union of the runs' radii")
    missing_sigmas: list[float] = Field(description="Those whose run has not succeeded")
    warnings: list[str]
    target: Side
    source: Side = Field(description="Empty if every domain is an uploaded model's target")

    @classmethod
    def of(cls, members: list[Member]) -> Self:
        recipe, certificate = members[0].settings.model, members[0].certificate
        given = members[0].settings.given
        radii = sorted({radius for member in members for radius in member.certificate.radii})
        return cls.model_validate(
            vars(recipe)
            | vars(certificate)
            | {role: Side.of(members, role, radii) for role in ("target", "source")}
            | {
                "model": given and given.name,
                "train_epsilon": recipe.epsilon,
                "unit": SMOOTHINGS[certificate.smoothing].unit,
                "radii": radii,
                "missing_sigmas": [m.certificate.sigma for m in members if not m.environments],
                "warnings": list({text: None for member in members for text in member.warnings}),
            }
        )


@router.get("/experiments/{experiment_id}/certificates")
def list_certificates(
    experiment_id: str, paging: Annotated[Paging, Query()], services: Shared
) -> Page[Family]:
    page, position = families(services.database, experiment_id, paging.cursor or 0, paging.limit)
    return Page[Family].of(list(map(Family.of, page)), position)
