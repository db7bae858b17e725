"""Datasets laid out as <domain>/<class>/<image>."""

from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from shiftproof.core.catalogue.layout import check_size
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.datasets.copies import shared_images
from shiftproof.core.datasets.examples import Examples, fingerprint_of
from shiftproof.core.datasets.index import examine_files
from shiftproof.core.datasets.pixels import Pixels
from shiftproof.core.hashing import digest


class FileDomain(Domain):
    decodes_files = True

    def __init__(self, examples: Examples, size: int, resize_before_crop: bool) -> None:
        self.examples = examples
        self.name = examples.name
        self.labels = torch.from_numpy(examples.labels).long()
        self.fingerprint = examples.fingerprint
        self.warnings = examples.warnings
        self._pixels = Pixels(self.path_of, size, resize_before_crop)

    def path_of(self, at: int) -> str:
        return self.examples.path(at)

    def read(self, indices: Tensor) -> Tensor:
        return self._pixels.read(indices)

    def read_augmented(self, indices: Tensor, seed: int) -> Tensor:
        return self._pixels.read_augmented(indices, seed)


class FolderDataset(Dataset):
    resize_before_crop = False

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
        return FileDomain(examples, self.image_size, self.resize_before_crop)

    def _all_examples(self) -> list[Examples]:
        return [cast(FileDomain, self.domain(name)).examples for name in self.entry.domains]

    def fingerprint(self) -> str:
        return fingerprint_of(self._all_examples())

    def warnings(self) -> list[str]:
        _, leaks = shared_images(self._all_examples())
        return [*leaks, *super().warnings()]
