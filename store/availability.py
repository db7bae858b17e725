"""Where a dataset is: on this host, or on a worker's."""

from pathlib import Path

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, survey
from shiftproof.core.errors import InputError
from shiftproof.store.database import Database
from shiftproof.store.workers import remote_datasets


def anywhere(database: Database, entry: DatasetEntry, root: Path) -> Contents:
    """Raises this host's `InputError` if no worker has it either."""
    try:
        return survey(entry, root)
    except InputError:
        if remote := remote_datasets(database, besides=root).get(entry.name):
            return remote
        raise
