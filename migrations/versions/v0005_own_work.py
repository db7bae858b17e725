"""Uploaded models, and imported figures, whose number of examples may be unknown."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    with op.batch_alter_table("results", table_kwargs={"sqlite_autoincrement": True}) as results:
        results.alter_column("n", existing_type=sa.Integer, nullable=True)
    op.add_column("models", sa.Column("name", sa.Text))
    op.add_column("models", sa.Column("status", sa.Text, nullable=False, server_default="ready"))
    op.add_column("models", sa.Column("error", sa.Text))
    op.add_column("models", sa.Column("lease_expires", sa.Double))
    op.create_index("ix_models_status", "models", ["status"])
