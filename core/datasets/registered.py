"""A dataset that a user has registered."""

from collections.abc import Iterator
from pathlib import Path

from shiftproof.core.datasets.folders import FolderDataset


class RegisteredDataset(FolderDataset):
    @property
    def _own_folder(self) -> Path | None:
        return self.contents.location

    def _departures(self) -> Iterator[str]:
        if sizes := self._other_sizes():
            yield f"other_counts: not the number of images that was registered: {sizes}"
