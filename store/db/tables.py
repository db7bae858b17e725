"""The schema. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)
from sqlalchemy.dialects.postgresql import JSONB


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Readiness(StrEnum):
    """A model's state. Only an upload is checked, and only a search's draw is discarded."""

    CHECKING = "checking"
    READY = "ready"
    REFUSED = "refused"
    # Another draw beat it, so its curve is kept and its weights are not.
    DISCARDED = "discarded"


UNFINISHED = (Status.QUEUED, Status.RUNNING)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


# The columns that only a running run has.
IDLE: dict[str, Any] = {"stage": None, "lease_expires": None, "seconds_left": None}


def ended(status: Status) -> dict[str, Any]:
    """Return the columns of a run that ends now."""
    return IDLE | {"status": status, "finished_at": now()}


def _serial() -> Column[int]:
    """Order of arrival. SQLite counts up only a column of type INTEGER."""
    return Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _required(name: str, *kind: Any, **options: Any) -> Column[Any]:
    return Column(name, *kind, nullable=False, **options)


Json = JSON().with_variant(JSONB, "postgresql")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

experiments = Table(
    "experiments",
    metadata,
    _serial(),
    _required("id", Text, unique=True),
    # Not JSONB, which would reorder the fields.
    _required("spec", JSON),
    Column("idempotency_key", Text, unique=True),
    _required("created_at", Moment, default=now),
    # With no default filled in. Null for an import, and from before schema 0010.
    Column("posted", JSON),
    sqlite_autoincrement=True,
)

# Models and evaluations are named by what determines them, and belong to no experiment.
models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    _required("recipe", Json),
    _required("classes", Json),
    _required("selected_step", Integer),
    _required("curve", Json),
    _required("artifact", Text),
    _required("created_at", Moment, default=now),
    # This and the other keys are explained in `spec.cache_keys`.
    Column("lookup", Text, index=True),
    # Only an upload has one. Its `recipe` is a `ModelCard`, and its `artifact` the user's file
    # until a worker has checked that.
    Column("name", Text),
    _required("status", Text, server_default=Readiness.READY.value, index=True),
    Column("error", Text),
    # Until then, on the database's clock, other workers leave the check to the one that began it.
    Column("lease_expires", Double),
)

# Trainings that leave no model: the folds of leave_one_out, and those that diverged.
curves = Table(
    "curves",
    metadata,
    Column("id", Text, primary_key=True),
    _required("lookup", Text, index=True),
    _required("curve", Json),
    Column("failure", Text),
    _required("created_at", Moment, default=now),
)

# Also a sample's file names, and the check of an upload's description. Those have no `lookup`.
evaluations = Table(
    "evaluations",
    metadata,
    Column("id", Text, primary_key=True),
    _required("model_id", Text, ForeignKey("models.id"), index=True),
    _required("environment", Text),
    _required("device", Text),
    _required("details", Json),
    _required("warnings", Json),
    _required("artifact", Text),
    _required("created_at", Moment, default=now),
    Column("lookup", Text),
)

# Small copies of a dataset's images, which go when it does.
thumbnails = Table(
    "thumbnails",
    metadata,
    Column("id", Text, primary_key=True),
    _required("dataset", Text),
    _required("artifact", Text),
    _required("created_at", Moment, default=now),
)

# One target's distance from the other domains.
distances = Table(
    "distances",
    metadata,
    Column("id", Text, primary_key=True),
    _required("lookup", Text, index=True),
    _required("value", Double),
    _required("n", Integer),
    _required("details", Json),
    _required("warnings", Json),
    _required("created_at", Moment, default=now),
)

runs = Table(
    "runs",
    metadata,
    _serial(),
    _required("id", Text, unique=True),
    _required("experiment_id", Text, ForeignKey("experiments.id", ondelete="CASCADE"), index=True),
    _required("settings", JSON),
    _required("priority", Integer),
    _required("status", Text, default=Status.QUEUED),
    Column("stage", Text),
    _required("progress", Double, default=0),
    # Goes up with each claim. A write counts only if it carries the current number.
    _required("attempt", Integer, default=0),
    # Since it last saved any work.
    _required("crashes", Integer, default=0),
    # Seconds since 1970, on the database's clock.
    Column("lease_expires", Double),
    Column("error", Text),
    Column("model_id", Text, ForeignKey("models.id")),
    _required("reused", Boolean, default=False),
    Column("started_at", Moment),
    Column("finished_at", Moment),
    # Set on a sweep's children, whose settings are a `Recipe` and not `RunSettings`.
    Column("parent_id", Text),
    Column("training_key", Text),
    Column("measuring_key", Text),
    Column("curve_id", Text),
    # The selected draw, and each draw's score.
    Column("choice", Json),
    Column("dataset", Text),
    # The dataset's size when the run was accepted. A worker with less may be copying it still.
    _required("images", Integer, server_default="0"),
    Column("seconds_left", Double),
    # A user has asked for it again, so a training that diverged is tried once more.
    _required("retried", Boolean, server_default=false()),
    # It ran out of memory on a shared device.
    _required("alone", Boolean, server_default=false()),
    # Estimates, from `spec.cost`. Null for an import, and from before schema 0011.
    Column("training_flops", Double),
    Column("measuring_flops", Double),
    Index(None, "parent_id", "status"),
    Index("ix_runs_queue", "status", "experiment_id", "serial"),
    CheckConstraint(f"status IN ({', '.join(repr(s.value) for s in Status)})", name="status"),
    CheckConstraint("(status = 'running') = (lease_expires IS NOT NULL)", name="lease"),
    sqlite_autoincrement=True,
)

attempts = Table(
    "attempts",
    metadata,
    _serial(),
    _required("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE")),
    _required("number", Integer),
    _required("experiment_id", Text),
    Column("worker_id", Text),
    _required("started_at", Moment, default=now),
    Column("finished_at", Moment),
    Column("outcome", Text),
    Column("cause", Text),
    Column("provenance", Json),
    Column("log", Text),
    UniqueConstraint("run_id", "number"),
    Index(None, "experiment_id", "serial"),
    sqlite_autoincrement=True,
)

# Of an unfinished model or evaluation, under its identity, so that any run can go on from it.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("id", Text, primary_key=True),
    _required("run_id", Text),
    _required("artifact", Text),
    _required("saved_at", Moment),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    _required("host", Text),
    _required("place", Text),
    Column("device", Text),
    _required("version", Text),
    _required("data_root", Text),
    # Not JSONB, which would reorder the domains.
    _required("datasets", JSON),
    Column("problem", Text),
    _required("started_at", Moment),
    # Its last report and the deadline for the next, on the database's clock. Null once stopped.
    _required("seen", Double),
    Column("due", Double),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    _required("name", Text),
    _required("may_write", Boolean),
    _required("created_at", Moment, default=now),
    Column("revoked_at", Moment),
)

# A filter on any of these finds its first page without a scan, however rare its value.
_FILTERED = (
    *("experiment_id", "run_id", "model_id", "evaluation_id", "origin", "dataset", "algorithm"),
    *("backbone", "held_out", "seed", "selection", "train_epsilon", "setting_id", "environment"),
    *("epsilon", "norm", "sigma", "smoothing", "radius", "metric", "protocol"),
    *("corruption", "severity"),
)

# One flat row for each figure, so that a query needs no join.
results = Table(
    "results",
    metadata,
    _serial(),
    _required("experiment_id", Text),
    _required("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE")),
    _required("model_id", Text),
    _required("evaluation_id", Text),
    _required("origin", Text),
    _required("dataset", Text),
    _required("algorithm", Text),
    _required("backbone", Text),
    _required("held_out", Text),
    _required("seed", BigInteger),
    _required("selection", Text),
    Column("train_epsilon", Double),
    _required("setting_id", Text),
    _required("environment", Text),
    _required("role", Text),
    Column("epsilon", Double),
    Column("norm", Text),
    Column("sigma", Double),
    Column("smoothing", Text),
    Column("radius", Double),
    _required("metric", Text),
    _required("value", Double),
    # Null for an imported figure on a dataset whose size is unknown.
    Column("n", Integer),
    # Null for a distance, or without `n`.
    Column("ci_low", Double),
    Column("ci_high", Double),
    _required("warnings", Json),
    _required("details", Json),
    _required("protocol", Text, server_default=""),
    # Null for what is no accuracy, and where the outcome of each example was not at hand.
    Column("balanced", Double),
    Column("balanced_ci_low", Double),
    Column("balanced_ci_high", Double),
    # Null where the images are as they came.
    Column("corruption", Text),
    Column("severity", Integer),
    *(Index(None, column, "serial") for column in _FILTERED),
    Index("ix_results_figure", "metric", "role", "dataset", "algorithm", "held_out", "serial"),
    sqlite_autoincrement=True,
)
