"""The datasets that this host has."""

import logging
import threading
from math import inf
from pathlib import Path
from shutil import rmtree
from time import monotonic
from typing import Any

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.errors import InputError
from shiftproof.store.datasets import queries as datasets
from shiftproof.store.db.database import Database
from shiftproof.store.queue.dataset_availability import here

log = logging.getLogger(__name__)

# Listing a dataset that is there takes far longer than missing one that is not.
_PRESENT_SECONDS, _ABSENT_SECONDS = 600, 5
_REST_PER_LOOK = 20


class LocalDatasets:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        # The soonest that another look at each is worth its cost.
        self._rested: dict[str, float] = {}
        # By name. It is replaced, never changed, so any thread may read it.
        self.summaries: dict[str, dict[str, Any]] = {}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: sum(each["domains"].values()) for name, each in self.summaries.items()}

    def refresh(self, *, in_doubt: bool = False, at_once: bool = False) -> None:
        with self._lock:
            found = dict(self.summaries)
            for entry in DATASETS.installed.values():
                start = monotonic()
                trusted = _PRESENT_SECONDS if entry.name in found and not in_doubt else 0
                if not at_once and start < self._rested.get(entry.name, -inf) + trusted:
                    continue
                try:
                    found[entry.name] = here(entry, self._root).summary()
                except InputError as error:
                    if found.pop(entry.name, None):
                        log.warning("No more runs on %s are taken: %s", entry.name, error)
                self._rested[entry.name] = start + max(
                    _ABSENT_SECONDS, _REST_PER_LOOK * (monotonic() - start)
                )
            self.summaries = found


def drop_stale_copies(database: Database, cache: Path) -> None:
    """Delete the copies of registered datasets that have been removed or replaced."""
    # Listed first, so that a copy which arrives meanwhile is not judged by an older answer.
    copies = [path for path in cache.glob("datasets/*/*") if path.is_dir()]
    current = [cache / each.folder for each in datasets.entries(database)] if copies else []
    for copy in copies:
        if any(copy != each and copy.parent == each.parent for each in current):
            rmtree(copy, ignore_errors=True)
