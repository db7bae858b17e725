"""Drop the weights of a search's beaten draws. Their curves stay, so no search is repeated."""

from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, RowMapping, exists, func, select, update

from shiftproof.store.artifacts.ownership import release
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import (
    UNFINISHED,
    Readiness,
    Status,
    evaluations,
    experiments,
    models,
    runs,
)
from shiftproof.store.queue.runs import Claim, fenced

DISCARDED = (
    "another draw of its search beat it, so its weights were not kept. Name the model that the "
    "search chose, or train one with this draw's batch_size and hparams."
)


def contenders(database: Database, claim: Claim) -> Sequence[RowMapping]:
    """Return the claimed draw and its siblings, as far as they have weights."""
    parent = select(runs.c.parent_id).where(runs.c.id == claim.run_id).scalar_subquery()
    query = select(models.c.id, models.c.curve, runs.c.settings)
    query = query.join(runs, runs.c.model_id == models.c.id)
    query = query.where(runs.c.parent_id == parent, models.c.status == Readiness.READY)
    with database.read() as connection:
        return connection.execute(query).mappings().all()


def discard(
    database: Database,
    artifacts: Artifacts,
    claim: Claim,
    beaten: Mapping[str, str],
    leader: str | None = None,
) -> None:
    """Drop the weights of these models, unless something else may want them.

    `beaten` has each model's training key by its id. While a search is under way, `leader` is the
    key of the draw that has beaten them.
    """
    posted = select(experiments.c.created_at).join(runs, runs.c.experiment_id == experiments.c.id)
    # What was stored before the search, or by a search from before schema 0011, is not its to drop.
    posted = posted.where(runs.c.id == claim.run_id, runs.c.training_flops.is_not(None))
    own = select(models.c.id, models.c.artifact).where(
        models.c.id.in_(beaten),
        models.c.status == Readiness.READY,
        models.c.created_at >= posted.scalar_subquery(),
    )
    with fenced(database, claim) as connection:
        if _is_being_halved(connection, claim):
            return
        # The lock also holds back a run that is about to name one of them.
        locked = connection.execute(own.with_for_update(skip_locked=True)).all()
        spare = {
            row.id: row.artifact
            for row in locked
            if not _is_used(connection, row.id)
            and not _is_awaited(connection, beaten[row.id], leader)
        }
        dropped = {"status": Readiness.DISCARDED, "artifact": ""}
        connection.execute(update(models).where(models.c.id.in_(spare)).values(dropped))
    release(database, artifacts, spare.values())


def is_discarded(connection: Connection, model_ids: Collection[str]) -> bool:
    """Whether any is. Those that are not stay so until the transaction ends."""
    query = select(models.c.status).where(models.c.id.in_(model_ids)).with_for_update(read=True)
    return Readiness.DISCARDED in connection.scalars(query).all()


def _is_being_halved(connection: Connection, claim: Claim) -> bool:
    """Whether another search of the same draws is in its later rounds, which no row lists."""
    own, search = runs.alias("own"), runs.alias("search")
    parent = select(func.coalesce(own.c.parent_id, own.c.id)).where(own.c.id == claim.run_id)
    query = select(runs.c.settings).where(
        search.c.id == parent.scalar_subquery(),
        runs.c.training_key == search.c.training_key,
        runs.c.id != search.c.id,
        runs.c.status == Status.RUNNING,
        runs.c.choice.is_(None),
    )
    return any(settings.get("halving") for settings in connection.scalars(query))


def _is_used(connection: Connection, model_id: str) -> bool:
    """Whether it has been measured, or a run has chosen it, names it or starts from it."""
    measured = exists().where(evaluations.c.model_id == model_id)
    named = exists().where(runs.c.parent_id.is_(None), runs.c.model_id == model_id)
    start = exists().where(experiments.c.spec[("train", "init")].as_string() == model_id)
    return bool(connection.scalar(select(measured | named | start)))


def _is_awaited(connection: Connection, key: str, leader: str | None) -> bool:
    """Whether a run that has yet to choose needs this training, or may find it the best."""
    child = runs.alias("child")
    draws = exists().where(child.c.parent_id == runs.c.id)
    alone = (runs.c.training_key == key) & ~draws
    open_to: ColumnElement[bool] = runs.c.id.in_(
        select(child.c.parent_id).where(child.c.training_key == key)
    )
    if leader:
        open_to &= ~draws.where(child.c.training_key == leader)
    choosing = runs.c.status.in_(UNFINISHED) & runs.c.parent_id.is_(None) & runs.c.choice.is_(None)
    return bool(connection.scalar(select(exists().where(choosing, alone | open_to))))
