"""The table of registered datasets. Their images are in the artifact store."""

from sqlalchemy import JSON, Column, Table, Text

from shiftproof.store.db.tables import Moment, metadata, now

datasets = Table(
    "datasets",
    metadata,
    # The name as it is compared, so that no two differ only in spelling.
    Column("folded", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    # None of these is JSONB, which would reorder the domains.
    Column("domains", JSON, nullable=False),
    Column("classes", JSON, nullable=False),
    # The rest of its `Inventory`, which most requests have no use for.
    Column("findings", JSON, nullable=False),
    # Null once it is removed. The row stays, since results may name it.
    Column("artifact", Text),
    Column("created_at", Moment, nullable=False, default=now),
    # The identity of its groups and assigned splits. Empty without them.
    Column("split_fingerprint", Text, nullable=False, server_default=""),
)
PRESENT = datasets.c.artifact.is_not(None)
