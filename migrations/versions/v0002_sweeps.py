"""A sweep's children, the curves that leave no model, and the keys for reuse."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

JSON = sa.JSON().with_variant(JSONB, "postgresql")


def upgrade() -> None:
    op.create_table(
        "curves",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("lookup", sa.Text, nullable=False, index=True),
        sa.Column("curve", JSON, nullable=False),
        sa.Column("failure", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column("models", sa.Column("lookup", sa.Text))
    op.create_index("ix_models_lookup", "models", ["lookup"])
    op.add_column("evaluations", sa.Column("lookup", sa.Text))
    for name in ("parent_id", "training_key", "measuring_key", "curve_id"):
        op.add_column("runs", sa.Column(name, sa.Text))
    op.add_column("runs", sa.Column("choice", JSON))
    op.create_index("ix_runs_parent_id", "runs", ["parent_id", "status"])
