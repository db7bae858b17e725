"""Work through examples in chunks that fit the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

LARGEST_CHUNK = 500
# 32 colour images of 224×224 on a CPU, and 128 on a GPU.
_CPU_VALUES = 32 * 3 * 224 * 224
_GPU_VALUES = 4 * _CPU_VALUES


class Images(Protocol):
    """A tensor of images, or anything that reads them on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: Tensor, /) -> Tensor: ...


@dataclass
class Chunker:
    size: int

    @classmethod
    def fitting(cls, images: Images, device: torch.device) -> Self:
        """Sized by the image, not by free memory: random draws, and so figures, depend on it."""
        budget = _CPU_VALUES if device.type == "cpu" else _GPU_VALUES
        return cls(max(1, min(LARGEST_CHUNK, budget // images[torch.tensor([0])].numel())))

    def map(self, work: Callable[[Tensor], Result], positions: Tensor) -> Iterator[Result]:
        """`work` on each chunk. One that runs out of memory is halved and tried again."""
        while len(positions):
            chunk = positions[: self.size]
            try:
                result = work(chunk)
            except torch.OutOfMemoryError:
                if len(chunk) == 1:
                    raise
                self.size = len(chunk) // 2
            else:
                positions = positions[len(chunk) :]
                yield result
