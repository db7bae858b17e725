"""What a reader of results needs of the store."""

from typing import Protocol

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database


class Store(Protocol):
    @property
    def database(self) -> Database: ...

    @property
    def artifacts(self) -> Artifacts: ...
