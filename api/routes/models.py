"""Trained and uploaded models, and the curves of training."""

from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy import RowMapping

from shiftproof.api import uploads
from shiftproof.api.dependencies import Shared
from shiftproof.api.paging import Page, Paging
from shiftproof.core.catalogue.configs import PUBLISHED
from shiftproof.core.formats.weights_files import MAX_WEIGHTS_BYTES, with_card
from shiftproof.spec.model_card import Description
from shiftproof.store.artifacts.storage import LostError
from shiftproof.store.db.tables import Readiness
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.models import queries as models
from shiftproof.store.models import uploaded_models

router = APIRouter(tags=["models"])

_BINARY = uploads.BINARY[0]
# What a downloaded file says of itself, beside its blueprint.
_TRAVELLING = {"classes", "image_size", "resize", "interpolation", "greyscale", "head"}


class Checkpoint(BaseModel):
    step: int
    updates: int | None = Field(None, description="The steps so far that moved the classifier")
    loss: float | None = Field(description="Its mean training loss since the checkpoint before")
    validation: dict[str, float] = Field(description="Accuracy on each source's validation split")
    unseen: dict[str, float] = Field(
        {}, description="Accuracy on a fold's left-out source or, under oracle, on the target"
    )
    warnings: list[str] = Field([], description="What the algorithm has had to say so far")
    trained_in: str | None = Field(None, description="The precision, and any compiler")


class Cost(BaseModel):
    """What one image costs an uploaded model."""

    flops: float = Field(description="Of a forward pass")
    seconds: float = Field(description="Of a gradient, on the CPU of the worker that checked it")


class Model(BaseModel):
    """The fields of a training are null for an upload, and those of an upload the reverse."""

    id: str
    origin: Literal["trained", "uploaded"]
    status: Readiness = Field(
        description="An upload is checking until a worker has read it. A draw that another has "
        "beaten is discarded, and has no weights"
    )
    error: str | None = Field(description="Why it was refused")
    backbone: str
    classes: list[str] = Field(description="In the order of its outputs")
    image_size: int | tuple[int, int] | None = Field(
        description="A side, or height and width. Null until a worker has read it from the file"
    )
    created_at: datetime

    name: str | None
    channels: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    resize: int | tuple[int, int] | None = None
    interpolation: str | None = None
    greyscale: bool | None = None
    head: list[str] | None = None
    cost: Cost | None = None

    dataset: str | None = None
    held_out: str | None = None
    algorithm: str | None = None
    recipe: str | None = None
    init: str | None = None
    sources: list[str] | None = None
    weights: str | None = None
    seed: int | None = None
    draw: int | None = 0
    steps: int | None = None
    batch_size: int | None = None
    hparams: dict[str, int | float] | None = None
    selection: str | None = None
    selection_metric: str | None = None
    epsilon: float | None = None
    norm: str | None = None
    sigma: float | None = None
    smoothing: str | None = None
    selected_step: int | None

    @classmethod
    def of(cls, row: RowMapping) -> Self:
        uploaded: dict[str, Any] = {"origin": "uploaded", "draw": None, "selected_step": None}
        origin = {"origin": "trained"} if row["name"] is None else uploaded
        origin |= {"recipe": None if row["name"] else row["recipe"].get("recipe", PUBLISHED)}
        return cls.model_validate({**row["recipe"], **row, **origin})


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
    """List the trained and uploaded models, oldest first."""
    rows, position = models.oldest(services.database, paging.limit, paging.cursor or 0)
    return Page[Model].of(list(map(Model.of, rows)), position)


@router.post("/models", status_code=202, openapi_extra=uploads.documented())
async def add_model(
    described: Annotated[Description, Query()],
    request: Request,
    response: Response,
    services: Shared,
) -> Model:
    """Upload ONNX, weights or a packed folder. A worker then makes it ready, or refuses it."""

    def store(path: Path) -> Model:
        added = uploaded_models.add(services.database, services.artifacts, path, described)
        return Model.of(models.get(services.database, added))

    async with uploads.uploaded(request, services.settings, limit=MAX_WEIGHTS_BYTES) as path:
        model = await to_thread.run_sync(store, path)
    response.headers["Location"] = f"/models/{model.id}"
    return model


@router.get("/models/{model_id}")
def show_model(model_id: str, services: Shared) -> ModelWithCurve:
    """Return a model. An upload's name may stand for its id, here and below."""
    return ModelWithCurve.of(models.get(services.database, model_id))


@router.get(
    "/models/{model_id}/weights",
    response_class=StreamingResponse,
    responses={200: {"content": {_BINARY: {}}}},
)
def download_model(model_id: str, services: Shared) -> StreamingResponse:
    """Download the weights as safetensors, with the model's description in the metadata."""
    row = models.get(services.database, model_id)
    if row["status"] != Readiness.READY:
        raise HTTPException(409, f"Model {row['id']} is {row['status']}, so it has no weights.")
    card = Model.of(row).model_dump(include=_TRAVELLING, exclude_none=True)
    pieces = with_card(services.artifacts.stream(row["artifact"]), card)
    try:
        first = next(pieces)  # while the status can still say that it is lost
    except (LostError, ValueError):  # a damaged header shows before the file's hash does
        raise HTTPException(410, f"The weights of model {row['id']} are lost.") from None
    headers = {"Content-Disposition": f'attachment; filename="model-{row["id"]}.safetensors"'}
    return StreamingResponse(chain([first], pieces), headers=headers, media_type=_BINARY)


@router.delete("/models/{model_id}", status_code=204)
def remove_model(model_id: str, services: Shared) -> None:
    """Remove it with its evaluations. 409 while an experiment uses it."""
    found = models.get(services.database, model_id)["id"]
    if users := models.remove(services.database, services.artifacts, found):
        raise HTTPException(
            409, f"Model {found} is in use. First delete the experiments {', '.join(users)}."
        )


@router.get("/experiments/{experiment_id}/curves")
def list_curves(
    experiment_id: str, paging: Annotated[Paging, Query()], services: Shared
) -> Page[Training]:
    """List the curve of each training, as far as it has come."""
    rows, position = experiments.training_curves(
        services.database, experiment_id, paging.limit, paging.cursor
    )
    return Page[Training].of(list(map(Training.of, rows)), position)
