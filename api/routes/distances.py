"""Does the distance between domains predict the drop in robustness?"""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.paging import Page, Paging
from shiftproof.core.analysis.correlation import pearson, spearman
from shiftproof.store.results.distances import Pairing, pairings

router = APIRouter(tags=["results"], route_class=Offloaded)


class DistanceSetting(BaseModel):
    setting_id: str
    metric: str
    label: str = Field(description="What to print. Plain FID means the standard Inception weights")
    features: str = Field(description="The feature network's weights, or its model's id")
    epsilon: float | None
    norm: str | None
    warnings: list[str]


class RobustnessSetting(BaseModel):
    setting_id: str
    algorithm: str
    backbone: str
    selection: str
    train_epsilon: float | None
    metric: str
    epsilon: float | None
    norm: str | None
    sigma: float | None
    smoothing: str | None
    radius: float | None
    warnings: list[str]


class DomainPoint(BaseModel):
    """One held-out domain. Its robustness is null until a run has measured it."""

    held_out: str
    distance: float
    n: int = Field(description="The target's images behind the distance; 0 for d_avg")
    n_sources: int
    source: float | None = Field(None, description="The mean over the sources and seeds")
    target: float | None = None
    gap: float | None = Field(None, description="Source minus target")
    seeds: int = 0


class Correlation(BaseModel):
    """The correlation of distance and gap. Null under three domains, or if either is constant."""

    n: int = Field(description="The held-out domains that have both")
    pearson: float | None
    spearman: float | None


class DistanceAndGap(BaseModel):
    """One setting of a distance, beside one setting of robustness."""

    dataset: str
    distance: DistanceSetting
    robustness: RobustnessSetting | None = Field(description="Null while none has been measured")
    points: list[DomainPoint]
    correlation: Correlation

    @classmethod
    def of(cls, pairing: Pairing) -> Self:
        rows, measure = [row._asdict() for row in pairing.distances], pairing.measure
        points = []
        for row in rows:
            figures = {}
            if found := pairing.robustness.get(row["held_out"]):
                figures = found._asdict() | {"gap": found.source - found.target}
            sizes = {"n": row["n"], "n_sources": row["details"].get("n_sources", 0)}
            points.append(
                DomainPoint(held_out=row["held_out"], distance=row["value"], **sizes, **figures)
            )
        distances = [point.distance for point in points if point.gap is not None]
        gaps = [point.gap for point in points if point.gap is not None]
        warnings = list({text: None for row in rows for text in row["warnings"]})
        return cls.model_validate(
            {
                "dataset": rows[0]["dataset"],
                "distance": {**rows[0]["details"], **rows[0], "warnings": warnings},
                "robustness": measure and {**measure, "warnings": pairing.warnings},
                "points": points,
                "correlation": Correlation(
                    n=len(gaps),
                    pearson=pearson(distances, gaps),
                    spearman=spearman(distances, gaps),
                ),
            }
        )


@router.get("/experiments/{experiment_id}/distances")
def list_distances(
    experiment_id: str, paging: Annotated[Paging, Query()], services: Shared
) -> Page[DistanceAndGap]:
    """List each distance beside the held-out domains' robustness gaps, with the correlation."""
    page, position = pairings(services.database, experiment_id, paging.cursor or 0, paging.limit)
    return Page[DistanceAndGap].of(list(map(DistanceAndGap.of, page)), position)
