"""Whether a stored model can be a distance's feature network."""

from collections.abc import Iterable

from sqlalchemy import select

from shiftproof.core.catalogue.configs import DistanceSettings, RunSettings, TrainingConfig
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.distances import RFID, is_model_id, is_robust, not_robust
from shiftproof.core.errors import InputError
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Readiness, models
from shiftproof.store.models.discarding import DISCARDED


def require_usable(model_id: str, recipe: TrainingConfig, dataset: str, metric: str) -> None:
    if metric == RFID and not is_robust(recipe):
        raise not_robust(f"model {model_id} ({recipe.algorithm})")
    takes, given = DATASETS[recipe.dataset].channels, DATASETS[dataset].channels
    if takes < given:
        raise InputError(
            f"the images of {dataset} have {given} colour channels, and model {model_id} takes "
            f"{takes}. Give a model that was trained on images like them.",
            field="distances.features",
        )


def named_model(run: RunSettings) -> str | None:
    features = run.measure.features if isinstance(run.measure, DistanceSettings) else None
    return features if features and is_model_id(features) else None


def require_models(database: Database, runs: Iterable[RunSettings]) -> None:
    """Refuse at submission what the worker would refuse later."""
    asked = {
        (features, run.model.dataset, run.measure.metric): None
        for run in runs
        if isinstance(run.measure, DistanceSettings) and (features := named_model(run))
    }
    for features, dataset, metric in asked:
        with database.read() as connection:
            trained = (models.c.id == features) & models.c.name.is_(None)
            row = connection.execute(
                select(models.c.recipe, models.c.status).where(trained)
            ).first()
        if row is None:
            raise InputError(
                f"there is no model {features} that was trained here. GET /models lists them.",
                field="distances.features",
            )
        if row.status == Readiness.DISCARDED:
            raise InputError(DISCARDED, field="distances.features")
        require_usable(features, TrainingConfig(**row.recipe), dataset, metric)
