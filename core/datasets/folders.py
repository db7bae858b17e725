"""Datasets laid out as <domain>/<class>/<image>."""

from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from shiftproof.core.catalogue.layout import check_size
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.datasets.augmentation import augment, draw
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.datasets.copies import shared_images
from shiftproof.core.datasets.examples import Examples, fingerprint_of
from shiftproof.core.datasets.index import examine_files
from shiftproof.core.datasets.pixels import Pixels
from shiftproof.core.hashing import digest


class FileDomain(Domain):
    decodes_files = True

    def __init__(self, examples: Examples, size: int, cache: Path) -> None:
        self.examples = examples
        self.name = examples.name
        self.labels = torch.from_numpy(examples.labels).long()
        self.fingerprint = examples.fingerprint
        self.warnings = examples.warnings
        self._pixels = Pixels(examples, size, cache)

    def path_of(self, at: int) -> str:
        return self.examples.path(at)

    def read(self, indices: Tensor) -> Tensor:
        return self.fetch(indices) / 255

    def fetch(self, indices: Tensor) -> Tensor:
        return self._pixels.read(indices)

    def augmented(self, fetched: Tensor, seed: int) -> Tensor:
        return augment(fetched / 255, draw(len(fetched), seed))


class FolderDataset(Dataset):
    @property
    def _own_folder(self) -> Path | None:
        return None

    def _files(self, name: str) -> Listing:
        return self.contents.files[name]

    def _load(self, name: str) -> Domain:
        files = self._files(name)
        record = self.cache / "index" / f"{digest([str(self.contents.location), name])}.npy"
        examples = Examples(name, files, examine_files(files, record), own_folder=self._own_folder)
        check_size(self.entry, name, len(examples.labels))
        # Inside a registered dataset's copy, so that removing it leaves none of its images.
        own = self._own_folder
        decoded = (
            own / ".pixels" if own and own.is_relative_to(self.cache) else self.cache / "pixels"
        )
        return FileDomain(examples, self.image_size, decoded)

    def _all_examples(self) -> list[Examples]:
        return [cast(FileDomain, self.domain(name)).examples for name in self.entry.domains]

    def fingerprint(self) -> str:
        return fingerprint_of(self._all_examples())

    def warnings(self) -> list[str]:
        _, leaks = shared_images(self._all_examples())
        return [*leaks, *super().warnings()]
