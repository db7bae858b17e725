"""Camelyon17: a hospital's examples are its rows of metadata.csv, in their order, by patient."""

from functools import cached_property

from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.catalogue.scanners.camelyon import patches
from shiftproof.core.datasets.folders import FolderDataset


class Camelyon(FolderDataset):
    @cached_property
    def _listed(self) -> dict[str, Listing]:
        (metadata,) = self.contents.shared_files
        location = str(metadata.parent)
        listed = {name: Listing() for name in self.entry.domains}
        for hospital, folder, name, label, patient in patches(metadata):
            listed[hospital].add(f"{location}/{folder}/{name}", label, patient)
        return listed

    def _files(self, name: str) -> Listing:
        return self._listed[name]
