"""Datasets laid out as <domain>/<class>/<image>."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from shiftproof.core.catalogue.layout import check_size
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.datasets.index import Verdict, examine_files
from shiftproof.core.datasets.pixels import Pixels
from shiftproof.core.hashing import digest

_FILES_NAMED = 10


class FileDomain(Domain):
    """Images in files. Paths are text, as half a million `Path`s take seconds to make."""

    decodes_files = True

    def __init__(
        self,
        name: str,
        files: Sequence[tuple[str, int]],
        verdicts: Sequence[Verdict],
        size: int,
        resize_before_crop: bool,
    ) -> None:
        paths = [path for path, _ in files]
        kept = [at for at, verdict in enumerate(verdicts) if verdict.state != "unreadable"]
        self.name = name
        self.labels = torch.tensor([files[at][1] for at in kept])
        self.fingerprint = digest([(verdicts[at].content_hash, files[at][1]) for at in kept])
        self.warnings = tuple(
            f"{state}_images: {len(affected)} in {name}, {fate}: {_listed(affected)}"
            for state, fate in (("truncated", "kept"), ("unreadable", "left out"))
            if (affected := [paths[at] for at, each in enumerate(verdicts) if each.state == state])
        )
        # In one block, which loader processes share. They would each copy a list as they read it.
        self._paths = np.array([os.fsencode(paths[at]) for at in kept])
        self._pixels = Pixels(lambda at: os.fsdecode(self._paths[at]), size, resize_before_crop)

    def read(self, indices: Tensor) -> Tensor:
        return self._pixels.read(indices)

    def read_augmented(self, indices: Tensor, seed: int) -> Tensor:
        return self._pixels.read_augmented(indices, seed)


class FolderDataset(Dataset):
    resize_before_crop = False

    def _files(self, name: str) -> Sequence[tuple[str, int]]:
        return [(str(path), label) for path, label in self.contents.files[name]]

    def _load(self, name: str) -> Domain:
        files = self._files(name)
        record = self.cache / "index" / f"{digest([str(self.contents.location), name])}.json"
        verdicts = examine_files([path for path, _ in files], record)
        domain = FileDomain(name, files, verdicts, self.image_size, self.resize_before_crop)
        check_size(self.entry, name, len(domain.labels))
        return domain

    def fingerprint(self) -> str:
        return digest([self.domain(name).fingerprint for name in self.entry.domains])


def _listed(paths: Sequence[str]) -> str:
    names = ", ".join(repr("/".join(Path(path).parts[-2:])) for path in paths[:_FILES_NAMED])
    return names + (", …" if len(paths) > _FILES_NAMED else "")
