"""Datasets laid out as <domain>/<class>/<image>."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from shiftproof.core.catalogue.layout import check_size
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.datasets.augmentation import augment, draw
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.hashing import digest
from shiftproof.core.images.bit_depth import FULL_DEPTH
from shiftproof.core.images.copies import Copies
from shiftproof.core.images.examples import Examples, fingerprint_of
from shiftproof.core.images.index import examine_files
from shiftproof.core.images.pixel_cache import Pixels


class FileDomain(Domain):
    """A domain of image files. Those with 16 bits are scaled from `bits`."""

    decodes_files = True

    def __init__(self, examples: Examples, size: int, cache: Path, bits: int = 0) -> None:
        self.examples, self.bits = examples, bits
        self.name = examples.name
        self.labels = torch.from_numpy(examples.labels).long()
        self.groups, self.roles = examples.groups, examples.roles
        rescaled = bits not in (0, FULL_DEPTH)
        self.fingerprint = (
            digest([examples.fingerprint, bits]) if rescaled else examples.fingerprint
        )
        self.warnings = (*examples.warnings, *examples.dim_warnings(bits))
        self._pixels = Pixels(examples, size, cache, bits)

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

    @cached_property
    def _examples(self) -> dict[str, Examples]:
        """Every domain's examples, read together as they share a scale and may share copies."""
        found = {}
        for name in self.entry.domains:
            files = self._files(name)
            record = self.cache / "index" / f"{digest([str(self.contents.location), name])}.npy"
            verdicts = examine_files(files, record)
            found[name] = Examples(name, files, verdicts, own_folder=self._own_folder)
            check_size(self.entry, name, len(found[name]))
        return found

    @cached_property
    def _bits(self) -> int:
        return max(each.bits for each in self._examples.values())

    def _load(self, name: str) -> Domain:
        # Inside a registered dataset's copy, so that removing it leaves none of its images.
        own = self._own_folder
        decoded = (
            own / ".pixels" if own and own.is_relative_to(self.cache) else self.cache / "pixels"
        )
        examples = self._examples[name]
        return FileDomain(examples, self.image_size, decoded, self._bits if examples.bits else 0)

    def fingerprint(self) -> str:
        return fingerprint_of(self._examples.values())

    @cached_property
    def _copies(self) -> Copies:
        return Copies(list(self._examples.values()), self.cache / "index")

    def copies(self) -> Copies:
        return self._copies

    def white_level(self) -> int | None:
        return 2**self._bits - 1 if self._bits else None

    def warnings(self) -> list[str]:
        return [*self._copies.warnings(left_out=self.entry.registered), *super().warnings()]
