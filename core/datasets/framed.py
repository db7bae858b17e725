"""A domain as an uploaded model's own script would read it."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import to_pil_image, to_tensor

from shiftproof.core.catalogue.cards import Card
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import survey
from shiftproof.core.datasets.base import Dataset, Domain, Split
from shiftproof.core.datasets.folders import FileDomain
from shiftproof.core.datasets.images import decode
from shiftproof.core.hashing import digest


def open_unframed(
    name: str, held_out: str, *, root: Path, cache: Path, seed: int, **_: int
) -> Dataset:
    """`open_dataset` with every class, as nothing is trained, and at the images' own size."""
    entry = DATASETS[name]
    kind: type[Dataset] = resolve_name(entry.implementation)
    return kind(entry, survey(entry, root), held_out, seed, entry.image_size, cache)


def whole_domain(dataset: Dataset, name: str, card: Card, outputs: Sequence[int]) -> Split:
    """Its 80 % comes first, so that a target's sample is the one that trained models meet."""
    order = torch.cat([split.indices for split in dataset.splits(name)])
    return Split(_FramedDomain(dataset.domain(name), card, outputs), order)


class _FramedDomain(Domain):
    """Sized and coloured as the card says, with each label the model's output for its class."""

    def __init__(self, domain: Domain, card: Card, outputs: Sequence[int]) -> None:
        self.name = domain.name
        self.labels = torch.tensor(outputs)[domain.labels]
        self.fingerprint = digest([domain.fingerprint, list(outputs)])
        self.decodes_files = domain.decodes_files
        self._domain = domain
        self._channels = card.channels
        self._grey = card.greyscale or card.channels == 1
        side, mode = card.image_size, InterpolationMode(card.interpolation)
        self._sized = transforms.Compose(
            [transforms.Resize(card.resize or (side, side), mode), transforms.CenterCrop(side)]
        )

    def read(self, indices: Tensor) -> Tensor:
        images = torch.stack([self._image(at) for at in indices.tolist()])
        return images.expand(-1, self._channels, -1, -1).contiguous()

    def _image(self, at: int) -> Tensor:
        if isinstance(self._domain, FileDomain):
            return self._framed(decode(Path(self._domain.path_of(at))))
        (pixels,) = (self._domain.read(torch.tensor([at])) * 255).round().to(torch.uint8)
        # Pillow would take the second of two channels for transparency.
        planes = [pixels] if len(pixels) == 3 else pixels.split(1)
        return torch.cat([self._framed(to_pil_image(each)) for each in planes])

    def _framed(self, image: Image.Image) -> Tensor:
        pixels: Tensor = to_tensor(self._sized(image.convert("L") if self._grey else image))
        return pixels
