"""Find, and remove, what is stored and no longer needed."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, delete, false, func, select

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.artifacts import Artifacts, StoredFile
from shiftproof.store.database import Database
from shiftproof.store.datasets import needed_artifacts
from shiftproof.store.tables import (
    UNFINISHED,
    Readiness,
    Status,
    checkpoints,
    evaluations,
    experiments,
    models,
    now,
    results,
    runs,
)


@dataclass(frozen=True)
class Cleaner:
    database: Database
    artifacts: Artifacts
    # A younger file may be one whose row a worker is about to write.
    older_than: timedelta
    # Also the models that no experiment uses, which are otherwise kept for reuse.
    unused_models: bool = False

    def find(self) -> list[StoredFile]:
        before = now() - self.older_than
        # Listed first, so that a file which is given its row meanwhile is seen to have one.
        files = [file for file in self.artifacts.listed() if file.modified < before]
        with self.database.read() as connection:
            self._require_their_database(connection, files)
            needed = {
                *connection.scalars(needed_artifacts()),
                *connection.scalars(select(models.c.artifact).where(~self._spare_model())),
                *connection.scalars(
                    select(evaluations.c.artifact).where(~self._spare_evaluation())
                ),
                *connection.scalars(
                    select(checkpoints.c.artifact).where(~self._spare_checkpoint())
                ),
            }
        return [file for file in files if file.name not in needed]

    def remove(self) -> list[StoredFile]:
        """Rows go first: a file without its row does no harm."""
        found = self.find()
        with self.database.write() as connection:
            connection.execute(delete(checkpoints).where(self._spare_checkpoint()))
            connection.execute(delete(evaluations).where(self._spare_evaluation()))
            connection.execute(delete(models).where(self._spare_model()))
            tables = (models, evaluations, checkpoints)
            named = {
                name for each in tables for name in connection.scalars(select(each.c.artifact))
            }
            named.update(connection.scalars(needed_artifacts()))
        removed = [file for file in found if file.name not in named]
        for file in removed:
            self.artifacts.discard(file.name)
        return removed

    def _spare_checkpoint(self) -> ColumnElement[bool]:
        """It stays while a run that may yet go on, by a retry too, is about the same model."""
        alive = select(runs.c.training_key).where(runs.c.status.in_([*UNFINISHED, Status.FAILED]))
        owner = runs.alias("owner")
        resumable = select(owner.c.id).where(
            owner.c.training_key.in_(alive) | owner.c.status.in_(UNFINISHED)
        )
        old = checkpoints.c.saved_at < now() - self.older_than
        return old & checkpoints.c.run_id.not_in(resumable)

    def _spare_model(self) -> ColumnElement[bool]:
        """An upload that was accepted cannot be made again, so only its removal ends it."""
        wanted = models.c.name.is_(None) if self.unused_models else false()
        used = select(runs.c.model_id).where(runs.c.model_id.is_not(None))
        unused = models.c.id.not_in(used) & models.c.id.not_in(
            select(results.c.model_id).distinct()
        )
        refused = models.c.status == Readiness.REFUSED
        return (wanted | refused) & unused & (models.c.created_at < now() - self.older_than)

    def _spare_evaluation(self) -> ColumnElement[bool]:
        return evaluations.c.model_id.in_(select(models.c.id).where(self._spare_model()))

    @staticmethod
    def _require_their_database(connection: Connection, files: list[StoredFile]) -> None:
        """Against the wrong database, every file would seem to be spare."""
        stored = [file.name for file in files if file.name.startswith(("models/", "datasets/"))]
        known = set(connection.scalars(select(models.c.artifact).union(needed_artifacts())))
        used = connection.scalar(select(func.count()).select_from(experiments))
        unknown = sum(name not in known for name in stored)
        if 2 * unknown > len(stored) and (unknown > 1 or not used):
            raise ShiftproofError(
                f"The database lacks {unknown:,} of {len(stored):,} stored models, which may be "
                "another's. Check SHIFTPROOF_DATABASE_URL and SHIFTPROOF_ARTIFACTS_URL. "
                "Nothing was removed."
            )
