"""A backup's layout, which every later release must go on reading.

backup.json               the manifest, written last
database/TABLE.jsonl.gz   a JSON list for each row
artifacts/NAME            the files, under their names in the store
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, StringConstraints

from shiftproof.core.errors import InputError
from shiftproof.store.artifacts import atomic_files
from shiftproof.store.db import migration

MANIFEST, DATABASE, ARTIFACTS = "backup.json", "database", "artifacts"
FORMAT = 1

# Neither can lead out of a folder.
Identifier = Annotated[str, StringConstraints(pattern=r"^\w+$")]
ArtifactName = Annotated[str, StringConstraints(pattern=r"^(\w+/)+[\w-]+\.\w+$")]


class SavedTable(BaseModel):
    columns: list[Identifier]
    rows: int
    digest: str


class Manifest(BaseModel):
    format: int
    release: str
    revision: str
    created_at: datetime
    tables: dict[Identifier, SavedTable]
    files: list[ArtifactName]
    # The database named these, and the store had lost them.
    lost: list[str]

    def write(self, folder: Path) -> None:
        with atomic_files.written(folder / MANIFEST) as file:
            file.write(self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the manifest. Raises `InputError` unless it is of a finished, known backup."""
        if not (folder / MANIFEST).is_file():
            if (folder / DATABASE).is_dir():
                raise InputError(
                    f"The backup in {folder} was never finished: it has no {MANIFEST}. Use another."
                )
            raise InputError(
                f"{folder} is no backup. Give the folder that `shiftproof backup` made."
            )
        try:
            found = json.loads((folder / MANIFEST).read_bytes())
            if found["format"] == FORMAT and migration.is_known(found["revision"]):
                return cls.model_validate(found)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder / MANIFEST} is damaged. Use another copy.") from None
        raise InputError(f"The backup in {folder} is from a later release. Upgrade shiftproof.")


def table_file(folder: Path, name: str) -> Path:
    return folder / DATABASE / f"{name}.jsonl.gz"
