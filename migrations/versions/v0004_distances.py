"""Distances between domains, whose rows have no interval."""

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
    # SQLite copies the table for this, which is safe since no other refers to it.
    with op.batch_alter_table("results", table_kwargs={"sqlite_autoincrement": True}) as results:
        for name in ("ci_low", "ci_high"):
            results.alter_column(name, existing_type=sa.Double, nullable=True)
