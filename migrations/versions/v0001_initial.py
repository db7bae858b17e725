"""Experiments, runs, models, evaluations and results."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
JSON = sa.JSON().with_variant(JSONB, "postgresql")
MOMENT = sa.DateTime(timezone=True)


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "experiments",
        sa.Column("serial", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("idempotency_key", sa.Text, unique=True),
        *required(sa.JSON, "spec"),
        *required(MOMENT, "created_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Text, primary_key=True),
        *required(JSON, "recipe", "classes", "curve"),
        *required(sa.Integer, "selected_step"),
        *required(sa.Text, "artifact"),
        *required(MOMENT, "created_at"),
    )
    op.create_table(
        "evaluations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model_id", sa.Text, sa.ForeignKey("models.id"), nullable=False, index=True),
        *required(sa.Text, "environment", "device", "artifact"),
        *required(JSON, "details", "warnings"),
        *required(MOMENT, "created_at"),
    )
    op.create_table(
        "runs",
        sa.Column("serial", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *required(sa.Text, "experiment_id", "status"),
        *required(sa.JSON, "settings"),
        *required(sa.Integer, "priority", "attempt", "crashes"),
        *required(sa.Double, "progress"),
        *required(sa.Boolean, "reused"),
        *optional(sa.Double, "lease_expires"),
        *optional(sa.Text, "stage", "error", "model_id"),
        *optional(MOMENT, "started_at", "finished_at"),
        sa.ForeignKeyConstraint(["experiment_id"], ["experiments.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"]),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="status"
        ),
        sa.CheckConstraint("(status = 'running') = (lease_expires IS NOT NULL)", name="lease"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_runs_experiment_id", "runs", ["experiment_id"])
    op.create_index("ix_runs_queue", "runs", ["status", sa.text("priority DESC"), "serial"])
    op.create_table(
        "results",
        sa.Column("serial", SERIAL, primary_key=True),
        *required(sa.Text, "experiment_id", "run_id", "model_id", "evaluation_id", "origin"),
        *required(sa.Text, "dataset", "algorithm", "backbone", "held_out", "selection"),
        *required(sa.BigInteger, "seed"),
        *required(sa.Text, "setting_id", "environment", "role", "metric"),
        *optional(sa.Double, "train_epsilon", "epsilon", "sigma", "radius"),
        *optional(sa.Text, "norm", "smoothing"),
        *required(sa.Double, "value", "ci_low", "ci_high"),
        *required(sa.Integer, "n"),
        *required(JSON, "warnings", "details"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], ondelete="CASCADE"),
        sqlite_autoincrement=True,
    )
    for column in ("experiment_id", "run_id", "model_id", "setting_id", "dataset"):
        op.create_index(f"ix_results_{column}", "results", [column, "serial"])
