"""Trained models, and the curves of their training."""

from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import RowMapping

from shiftproof.api.paging import Page, Paging
from shiftproof.api.services import Shared
from shiftproof.store import models

router = APIRouter(tags=["models"])


class Checkpoint(BaseModel):
    step: int
    updates: int | None = Field(None, description="The steps so far that moved the classifier")
    loss: float | None = Field(description="Its mean training loss since the checkpoint before")
    validation: dict[str, float] = Field(description="Accuracy on each source's 20 % split")
    unseen: dict[str, float] = Field(
        {}, description="Accuracy on a fold's left-out source or, under oracle, on the target"
    )


class Model(BaseModel):
    id: str
    dataset: str
    held_out: str
    algorithm: str
    backbone: str
    weights: str | None
    seed: int
    draw: int = 0
    steps: int
    batch_size: int
    image_size: int
    hparams: dict[str, int | float]
    selection: str
    selection_metric: str
    epsilon: float | None
    norm: str | None
    sigma: float | None
    smoothing: str | None
    classes: list[str]
    selected_step: int
    created_at: datetime

    @classmethod
    def of(cls, row: RowMapping) -> Self:
        return cls.model_validate({**row["recipe"], **row})


class ModelWithCurve(Model):
    curve: list[Checkpoint]


class Training(BaseModel):
    run_id: str
    draw: int
    left_out: str | None
    model_id: str | None = Field(description="Null for a fold, and for a training that diverged")
    selected_step: int | None
    error: str | None
    curve: list[Checkpoint]

    @classmethod
    def of(cls, row: RowMapping) -> Self:
        recipe: dict[str, Any] = row["recipe"] or row["settings"].get("model", row["settings"])
        curve = row["curve"]
        if left_out := recipe.get("left_out"):  # its other scores belong to another run
            curve = [each | {"unseen": {left_out: each["unseen"][left_out]}} for each in curve]
        return cls(
            run_id=row["parent_id"] or row["id"],
            draw=recipe.get("draw", 0),
            left_out=left_out,
            model_id=row["model_id"],
            selected_step=row["selected_step"],
            error=row["failure"],
            curve=curve,
        )


@router.get("/models")
def list_models(paging: Annotated[Paging, Query()], services: Shared) -> Page[Model]:
    """Oldest first."""
    rows, position = models.oldest(services.database, paging.limit, paging.cursor or 0)
    return Page[Model].of(list(map(Model.of, rows)), position)


@router.get("/models/{model_id}")
def show_model(model_id: str, services: Shared) -> ModelWithCurve:
    return ModelWithCurve.of(models.get(services.database, model_id))


@router.get("/experiments/{experiment_id}/curves")
def list_curves(
    experiment_id: str, paging: Annotated[Paging, Query()], services: Shared
) -> Page[Training]:
    """One for each training that has ended."""
    rows, position = models.curves_of(services.database, experiment_id, paging.limit, paging.cursor)
    return Page[Training].of(list(map(Training.of, rows)), position)
