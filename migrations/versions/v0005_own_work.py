"""Uploaded models, and imported figures, whose number of examples may be unknown."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    with op.batch_alter_table("results", table_kwargs={"sqlite_autoincrement": True}) as results:
        results.alter_column("n", existing_type=sa.Integer, nullable=True)
