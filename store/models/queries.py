"""The stored models, and the training curves."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, delete, func, select

from shiftproof.core.errors import InputError
from shiftproof.core.text.names import nearest, quoted, storable
from shiftproof.spec.schema import Spec
from shiftproof.spec.start_model import Start, lineage_of
from shiftproof.store.artifacts.ownership import release
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.db.errors import NotFoundError
from shiftproof.store.db.paging import Rows
from shiftproof.store.db.tables import Readiness, evaluations, models, results, runs
from shiftproof.store.models.discarding import DISCARDED
from shiftproof.store.models.uploaded_models import EXTERNAL, is_described

_IDS_NAMED = 10
_NAMES_COMPARED, _UPLOADS_OFFERED = 1000, 200
_LISTED: list[Any] = [column for column in models.c if column.name != "curve"]
_KEPT = models.c.status != Readiness.DISCARDED


def oldest(database: Database, limit: int, skipped: int) -> Rows:
    query = select(*_LISTED).where(_KEPT).order_by(models.c.created_at, models.c.id)
    with database.read() as connection:
        rows = connection.execute(query.offset(skipped).limit(limit + 1)).mappings().all()
    return Rows(rows[:limit], skipped + limit if len(rows) > limit else None)


def uploads_first(database: Database, limit: int, skipped: int) -> Sequence[RowMapping]:
    """Return a page of the uploads and then the trained models, each newest first."""
    order = (models.c.name.is_(None), models.c.created_at.desc(), models.c.id)
    query = select(*_LISTED).where(_KEPT).order_by(*order).offset(skipped).limit(limit)
    with database.read() as connection:
        return connection.execute(query).mappings().all()


def ready_uploads(database: Database) -> Sequence[RowMapping]:
    """Return the newest uploads' ids and names."""
    query = select(models.c.id, models.c.name).order_by(models.c.created_at.desc())
    query = query.where(models.c.name.is_not(None), models.c.status == Readiness.READY)
    with database.read() as connection:
        return connection.execute(query.limit(_UPLOADS_OFFERED)).mappings().all()


def count(database: Database) -> int:
    with database.read() as connection:
        return connection.scalar(select(func.count()).where(_KEPT)) or 0


def get(database: Database, given: str) -> RowMapping:
    """Return a model by its id, or by the name of an upload."""
    wanted = storable(given.strip())
    query = select(models).where((models.c.id == wanted.lower()) | (models.c.name == wanted))
    with database.read() as connection:
        rows = connection.execute(query.order_by(models.c.created_at.desc())).mappings().all()
        if not rows:
            names = select(models.c.name).where(models.c.name.is_not(None)).limit(_NAMES_COMPARED)
            hint = nearest(wanted, connection.scalars(names).all())
            raise NotFoundError(f"There is no model {quoted(given)}.{hint} GET /models lists them.")
    first, *others = [row for row in rows if row["status"] != Readiness.REFUSED] or rows[:1]
    if others:
        ids = [row["id"] for row in (first, *others)][:_IDS_NAMED]
        raise InputError(
            f"{1 + len(others):,} models are named {quoted(given)}. Give an id; newest first, they "
            f"are {', '.join(ids)}.",
            field="model",
            choices=ids,
        )
    return first


def id_of(database: Database, given: str) -> str:
    """Return the id for which a filter's value stands. One that names no model is kept."""
    try:
        return str(get(database, given)["id"])
    except NotFoundError:
        return given
    except InputError as error:
        raise InputError(str(error), field="model_id", choices=error.choices) from None


def named_by(database: Database, spec: Spec) -> RowMapping | None:
    if spec.model is None:
        return None
    try:
        row = get(database, spec.model)
    except NotFoundError as error:
        raise InputError(str(error), field="model") from None
    if row["status"] == Readiness.DISCARDED:
        raise InputError(DISCARDED, field="model")
    if row["status"] == Readiness.REFUSED:
        raise InputError(f"it was refused: {row['error']}", field="model")
    if row["status"] == Readiness.CHECKING and not is_described(row):
        raise InputError(
            "no worker has read its file yet. Post this once GET /models/{id} says ready.",
            field="model",
        )
    return row


def start_of(database: Database, spec: Spec) -> Start | None:
    """Return the model that `train.init` names, with all that it came from."""
    if spec.train.init is None:
        return None
    try:
        row = get(database, spec.train.init)
    except (NotFoundError, InputError) as error:
        raise InputError(str(error), field="train.init") from None
    if row["status"] == Readiness.DISCARDED:
        raise InputError(DISCARDED, field="train.init")
    if row["status"] != Readiness.READY:
        raise InputError(f"it is {row['status']}, and not ready.", field="train.init")
    return Start(row["id"], row["recipe"], lineage_of(row), EXTERNAL in row["recipe"])


def remove(database: Database, artifacts: Artifacts, model_id: str) -> list[str]:
    """Remove a model and its evaluations, or else return the experiments that use it."""
    measured = select(results.c.experiment_id).where(results.c.model_id == model_id)
    users = select(runs.c.experiment_id).where(runs.c.model_id == model_id).union(measured)
    with database.write() as connection:
        # Locked, so that no run comes to name it meanwhile.
        connection.execute(select(models.c.id).where(models.c.id == model_id).with_for_update())
        if using := sorted(connection.scalars(users.limit(_IDS_NAMED))):
            return using
        files = [
            name
            for table, column in ((evaluations, "model_id"), (models, "id"))
            for name in connection.scalars(
                delete(table).where(table.c[column] == model_id).returning(table.c.artifact)
            )
        ]
    release(database, artifacts, files)
    return []
