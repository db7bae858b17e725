"""Each step's examples, as a function of the seed and the step alone."""

import os
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from shiftproof.core.datasets.base import Split
from shiftproof.core.hashing import derive_seed

MAX_LOADERS = 8


class Steps(Dataset[tuple[Tensor, Tensor]]):
    """Draws with replacement. Having no state, it gives the same under any number of loaders."""

    def __init__(self, sources: Sequence[Split], batch_size: int, steps: int, seed: int) -> None:
        self.sources = sources
        self.batch_size = batch_size
        self.steps = steps
        self.seed = seed

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        images, labels = [], []
        for split in self.sources:
            stream = (self.seed, step, split.domain.name)
            generator = torch.Generator().manual_seed(derive_seed("examples", *stream))
            drawn = split.indices[torch.randint(len(split), [self.batch_size], generator=generator)]
            images.append(split.domain.read_augmented(drawn, derive_seed("augment", *stream)))
            labels.append(split.domain.labels[drawn])
        return torch.cat(images), torch.cat(labels)


def load_steps(
    steps: Steps, device: torch.device, first: int = 0
) -> Iterable[tuple[Tensor, Tensor]]:
    slow = any(split.domain.decodes_files for split in steps.sources)
    return DataLoader(
        steps,
        batch_size=None,
        sampler=range(first, len(steps)),
        num_workers=min(MAX_LOADERS, (os.cpu_count() or 1) - 1) if slow else 0,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # else it draws from the global one
    )
