"""Each result's protocol and balanced accuracy, and each dataset's groups and splits."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("results", sa.Column("protocol", sa.Text, nullable=False, server_default=""))
    for name in ("balanced", "balanced_ci_low", "balanced_ci_high"):
        op.add_column("results", sa.Column(name, sa.Double))
    # Every model that was selected until now was selected and scored on the same 20 %.
    op.execute("UPDATE results SET protocol = 'published' WHERE selection <> ''")
    op.create_index("ix_results_protocol", "results", ["protocol", "serial"])
    op.add_column(
        "datasets", sa.Column("split_fingerprint", sa.Text, nullable=False, server_default="")
    )
