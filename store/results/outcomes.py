"""An evaluation's outcome for each example."""

from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from sqlalchemy import select

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import evaluations

Outcomes = dict[str, NDArray[Any]]


def read_outcomes(database: Database, artifacts: Artifacts, evaluation_id: str) -> Outcomes | None:
    """Read an evaluation's outcome for each example, or return None if it is gone."""
    query = select(evaluations.c.artifact).where(evaluations.c.id == evaluation_id)
    with database.read() as connection:
        name = connection.scalar(query)
    content = artifacts.get(name) if name else None
    return None if content is None else safetensors.numpy.load(content)
