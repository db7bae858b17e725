"""Attempts, checkpoints, workers and tokens; fair turns; and an index for each filter."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

JSON = sa.JSON().with_variant(JSONB, "postgresql")
MOMENT = sa.DateTime(timezone=True)
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

NEWLY_INDEXED = (
    *("evaluation_id", "origin", "algorithm", "backbone", "held_out", "seed", "selection"),
    *("train_epsilon", "environment", "epsilon", "norm", "sigma", "smoothing", "radius", "metric"),
)


def upgrade() -> None:
    _extend_runs()
    op.create_table(
        "attempts",
        sa.Column("serial", SERIAL, primary_key=True),
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("experiment_id", sa.Text, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("finished_at", MOMENT),
        sa.Column("outcome", sa.Text),
        sa.Column("cause", sa.Text),
        sa.Column("provenance", JSON),
        sa.Column("log", sa.Text),
        sa.UniqueConstraint("run_id", "number"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_attempts_experiment_id", "attempts", ["experiment_id", "serial"])
    op.create_table(
        "checkpoints",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("artifact", sa.Text, nullable=False),
        sa.Column("saved_at", MOMENT, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("data_root", sa.Text, nullable=False),
        sa.Column("datasets", sa.JSON, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("due", sa.Double),
    )
    op.create_table(
        "tokens",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("may_write", sa.Boolean, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("revoked_at", MOMENT),
    )
    for name in NEWLY_INDEXED:
        op.create_index(f"ix_results_{name}", "results", [name, "serial"])
    figure = ["metric", "role", "dataset", "algorithm", "held_out", "serial"]
    op.create_index("ix_results_figure", "results", figure)


def _extend_runs() -> None:
    op.add_column("runs", sa.Column("dataset", sa.Text))
    op.add_column("runs", sa.Column("seconds_left", sa.Double))
    op.add_column("runs", sa.Column("images", sa.Integer, nullable=False, server_default="0"))
    for name in ("alone", "retried"):
        op.add_column(
            "runs", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        )
    runs = sa.table("runs", sa.column("dataset"), sa.column("settings", sa.JSON))
    own, models = runs.c.settings["dataset"], runs.c.settings["model"]["dataset"]
    op.execute(runs.update().values(dataset=sa.func.coalesce(own.as_string(), models.as_string())))
    op.drop_index("ix_runs_queue", "runs")
    op.create_index("ix_runs_queue", "runs", ["status", "experiment_id", "serial"])
