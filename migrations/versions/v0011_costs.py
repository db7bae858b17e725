"""Each run's estimated cost, by which the time left is weighed."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("runs", sa.Column("training_flops", sa.Double))
    op.add_column("runs", sa.Column("measuring_flops", sa.Double))
