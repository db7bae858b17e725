"""A domain's image files as tensors."""

from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from shiftproof.core.datasets.images import decode


class Pixels:
    def __init__(self, path_of: Callable[[int], str], size: int, resize_before_crop: bool) -> None:
        self._path_of = path_of
        resize = transforms.Resize((size, size))
        self._plain = transforms.Compose([resize, transforms.ToTensor()])
        self._augmented = transforms.Compose(
            [
                *([resize] if resize_before_crop else []),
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
        return torch.stack([transform(decode(Path(self._path_of(at)))) for at in indices.tolist()])
