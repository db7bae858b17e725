"""Finished work that any run may reuse: trained models and their evaluations."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import RowMapping, Table, select

from shiftproof.store.database import Database
from shiftproof.store.runs import Claim, fenced


def find(database: Database, table: Table, identity: str) -> RowMapping | None:
    with database.read() as connection:
        return connection.execute(select(table).where(table.c.id == identity)).mappings().first()


def keep(database: Database, claim: Claim, table: Table, row: Mapping[str, Any]) -> RowMapping:
    """Store the row, unless another run was first. Either way, return the one that counts."""
    with fenced(database, claim) as connection:
        connection.execute(database.insert_if_new(table).values(row))
        return connection.execute(select(table).where(table.c.id == row["id"])).mappings().one()
