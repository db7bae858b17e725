"""Each step's examples, as a function of the seed and the step alone."""

import os
import sys
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from shiftproof.core.datasets.base import Split
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import derive_seed
from shiftproof.core.networks.classifier import averaged_down

MAX_LOADERS = 8

# Images and labels.
Examples = tuple[Tensor, Tensor]


class Steps(Dataset[Examples]):
    """Each step's batch, drawn with replacement. It is the same under any number of loaders."""

    def __init__(
        self,
        sources: Sequence[Split],
        batch_size: int,
        steps: int,
        seed: int,
        augment: tuple[str, ...] | None = None,
        *,
        balanced: bool = False,
        side: int | None = None,
    ) -> None:
        """`balanced` draws each class of a source equally often. `side` averages images down."""
        self._side = side
        self._shares = [1 / s.labels.bincount()[s.labels] if balanced else None for s in sources]
        self.augment = augment
        self.sources = sources
        self.batch_size = batch_size
        self.steps = steps
        self.seed = seed

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> Examples:
        images, labels = [], []
        for split, shares in zip(self.sources, self._shares, strict=True):
            stream = (self.seed, step, split.domain.name)
            generator = torch.Generator().manual_seed(derive_seed("examples", *stream))
            if shares is None:
                positions = torch.randint(len(split), [self.batch_size], generator=generator)
            else:
                positions = shares.multinomial(self.batch_size, True, generator=generator)
            drawn = split.indices[positions]
            images.append(split.domain.fetch(drawn))
            labels.append(split.domain.labels[drawn])
        return torch.cat(images), torch.cat(labels)

    def finished(self, step: int, fetched: Sequence[Tensor], device: torch.device) -> Examples:
        images, labels = (part.to(device, non_blocking=True) for part in fetched)
        seed = derive_seed("augment", self.seed, step)
        if self._side:  # bytes stay on their scale, which is what `augmented` takes
            smaller = averaged_down(images.float(), self._side)
            images = smaller.round().byte() if images.dtype == torch.uint8 else smaller
        if self.augment is None:
            # A dataset's domains are all of one kind, so the first can augment the whole batch.
            return self.sources[0].domain.augmented(images, seed), labels
        if images.dtype == torch.uint8:
            images = images / 255
        if self.augment:
            from shiftproof.core.datasets.augmentation import augment, draw  # torchvision is slow

            images = augment(images, draw(len(images), seed, self.augment))
        return images, labels


def load_steps(steps: Steps, device: torch.device, first: int = 0) -> Iterator[Examples]:
    """Start the loaders, and return the batches from step `first` on.

    They are forked at once: later, a thread that stores a checkpoint could be holding a lock.
    """
    slow = any(split.domain.decodes_files for split in steps.sources)
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=range(first, len(steps)),
        num_workers=min(MAX_LOADERS, _cores() - 1) if slow else 0,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # else it draws from the global one
    )
    return _finished(steps, iter(loader), device, first)


def _finished(
    steps: Steps, loaded: Iterator[Examples], device: torch.device, step: int
) -> Iterator[Examples]:
    try:
        for fetched in loaded:
            yield steps.finished(step, fetched, device)
            step += 1
    except ShiftproofError:
        steps[step]  # a loader's process wraps the error in its traceback, so meet it here
        raise


def _cores() -> int:
    """Return how many cores this process may use: a scheduler may give it only some."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
