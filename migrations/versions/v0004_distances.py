"""Distances between domains."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

JSON = sa.JSON().with_variant(JSONB, "postgresql")


def upgrade() -> None:
    op.create_table(
        "distances",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("lookup", sa.Text, nullable=False, index=True),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("n", sa.Integer, nullable=False),
        sa.Column("details", JSON, nullable=False),
        sa.Column("warnings", JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
