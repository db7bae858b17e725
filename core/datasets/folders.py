"""Datasets laid out as <domain>/<class>/<image>."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from shiftproof.core.catalogue.layout import check_size
from shiftproof.core.datasets.base import Dataset, Domain
from shiftproof.core.datasets.images import decode
from shiftproof.core.datasets.index import examine_files
from shiftproof.core.hashing import digest

_FILES_NAMED = 10


class FolderDomain(Domain):
    decodes_files = True

    def __init__(self, name: str, files: Sequence[tuple[Path, int]], size: int, cache: Path):
        paths = [path for path, _ in files]
        verdicts = examine_files(paths, cache)
        kept = [at for at, verdict in enumerate(verdicts) if verdict.state != "unreadable"]
        self.name = name
        self.labels = torch.tensor([files[at][1] for at in kept])
        self.fingerprint = digest([(verdicts[at].content_hash, files[at][1]) for at in kept])
        self.warnings = tuple(
            f"{state}_images: {len(affected)} in {name}, {fate}: {_listed(affected)}"
            for state, fate in (("truncated", "kept"), ("unreadable", "left out"))
            if (affected := [paths[at] for at, each in enumerate(verdicts) if each.state == state])
        )
        self._paths = [paths[at] for at in kept]
        self._plain = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()])
        self._augmented = transforms.Compose(
            [
                transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.3),
                transforms.RandomGrayscale(p=0.1),
                transforms.ToTensor(),
            ]
        )

    def read(self, indices: Tensor) -> Tensor:
        return self._transformed(indices, self._plain)

    def read_augmented(self, indices: Tensor, seed: int) -> Tensor:
        with torch.random.fork_rng(devices=[]):  # torchvision draws from the global generator
            torch.default_generator.manual_seed(seed)
            return self._transformed(indices, self._augmented)

    def _transformed(self, indices: Tensor, transform: Callable[[Image.Image], Tensor]) -> Tensor:
        return torch.stack([transform(decode(self._paths[at])) for at in indices.tolist()])


class FolderDataset(Dataset):
    def _load(self, name: str) -> Domain:
        domain = FolderDomain(name, self.contents.files[name], self.image_size, self.cache)
        check_size(self.entry, name, len(domain.labels))
        return domain

    def fingerprint(self) -> str:
        return digest([self.domain(name).fingerprint for name in self.entry.domains])


def _listed(paths: Sequence[Path]) -> str:
    names = ", ".join(repr(f"{path.parent.name}/{path.name}") for path in paths[:_FILES_NAMED])
    return names + (", …" if len(paths) > _FILES_NAMED else "")
