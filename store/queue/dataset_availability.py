"""Where a dataset is: on this host, on a worker's, or in the artifact store."""

from pathlib import Path

from shiftproof.core.catalogue.datasets import DATASETS, DatasetEntry
from shiftproof.core.catalogue.layout import Contents, scan
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import storable
from shiftproof.store.datasets import queries as datasets
from shiftproof.store.db.database import Database
from shiftproof.store.queue.workers import remote_datasets


def here(entry: DatasetEntry, root: Path) -> Contents:
    """Scan a dataset on this host. A plug-in's fault makes only its own dataset unavailable."""
    try:
        return scan(entry, root)
    except Exception as error:
        if isinstance(error, InputError) or entry.name in DATASETS.built_in:
            raise
        raise InputError(storable(f"the plug-in {entry.name} raised {error!r}.")) from error


def anywhere(database: Database, entry: DatasetEntry, root: Path) -> Contents:
    """Return this host's or a worker's contents, or else raise this host's `InputError`."""
    if entry.registered:
        return datasets.contents_of(datasets.present(database, entry.name))
    try:
        return here(entry, root)
    except InputError:
        if remote := remote_datasets(database, besides=root).get(entry.name):
            return remote
        raise
