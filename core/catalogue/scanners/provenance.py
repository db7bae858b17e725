"""The record, in a fetched dataset's folder, of where it came from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, get_args

# Hidden, so that no scan or fingerprint takes it in.
_RECORD = ".source.json"

Kind = Literal["mirror", "original", "local"]


@dataclass(frozen=True)
class Provenance:
    kind: Kind
    # A mirror's repository, or else the names of the files.
    name: str
    # A mirror's commit.
    revision: str | None = None
    # How many images had to be given a name. Splits follow the sorted names.
    renamed: int = 0


def write_provenance(folder: Path, provenance: Provenance) -> None:
    (folder / _RECORD).write_text(json.dumps(asdict(provenance), indent=1) + "\n")


def read_provenance(folder: Path) -> Provenance | None:
    """Return the folder's record, or None if it has none that can be read."""
    try:
        found = Provenance(**json.loads((folder / _RECORD).read_bytes()))
    except (OSError, TypeError, ValueError):
        return None
    return found if found.kind in get_args(Kind) and isinstance(found.renamed, int) else None
