"""Read the trained models, and the training curves."""

from typing import Any

from sqlalchemy import RowMapping, exists, func, select

from shiftproof.core.catalogue.names import quoted
from shiftproof.store.database import Database
from shiftproof.store.experiments import NotFoundError, find
from shiftproof.store.paging import Rows, fetch_page
from shiftproof.store.tables import curves, models, runs


def oldest(database: Database, limit: int, skipped: int) -> Rows:
    columns: list[Any] = [column for column in models.c if column.name != "curve"]
    query = select(*columns).order_by(models.c.created_at, models.c.id)
    with database.read() as connection:
        rows = connection.execute(query.offset(skipped).limit(limit + 1)).mappings().all()
    return Rows(rows[:limit], skipped + limit if len(rows) > limit else None)


def newest_artifacts(database: Database, limit: int) -> list[str]:
    query = select(models.c.artifact).order_by(models.c.created_at.desc()).limit(limit)
    with database.read() as connection:
        return list(connection.scalars(query))


def get(database: Database, model_id: str) -> RowMapping:
    query = select(models).where(models.c.id == model_id)
    with database.read() as connection:
        row = connection.execute(query).mappings().first() if model_id.isalnum() else None
    if row is None:
        raise NotFoundError(f"There is no model {quoted(model_id)}. GET /models lists them.")
    return row


def curves_of(database: Database, experiment_id: str, limit: int, after: int | None) -> Rows:
    """One row for each finished training of the experiment's runs."""
    child = runs.alias("child")
    borrowed = exists().where(child.c.parent_id == runs.c.id, child.c.model_id == runs.c.model_id)
    curve = func.coalesce(models.c.curve, curves.c.curve)
    query = (
        select(runs, models.c.recipe, models.c.selected_step, curves.c.failure)
        .add_columns(curve.label("curve"))
        .outerjoin(models, models.c.id == runs.c.model_id)
        .outerjoin(curves, curves.c.id == runs.c.curve_id)
        .where(runs.c.experiment_id == experiment_id, runs.c.serial > (after or 0))
        .where(curve.is_not(None), ~borrowed)
        .order_by(runs.c.serial)
    )
    with database.read() as connection:
        find(connection, experiment_id)
        return fetch_page(connection, query, limit)
