"""Work through examples in chunks that fit the device."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

# The most images in a chunk. Those that are smaller than a digit go in larger ones.
_CPU_IMAGES, _GPU_IMAGES = 500, 8192
_DIGIT, _MOST_GROWTH = 28 * 28, 20
# But never more than 32 colour images of 224×224 on a CPU.
_CPU_VALUES = 32 * 3 * 224 * 224
# A ViT's gradient keeps about 1,000 bytes for each input value. The rest is left for neighbours.
_GPU_BYTES_PER_VALUE = 2500
# Only torch's own GPU allocator has a class for it. The CPU's, CUDA, cuBLAS and cuDNN have words.
_NO_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate memory|not enough memory|bad_alloc"
    r"|_ALLOC(ATION)?_FAILED",
    re.IGNORECASE,
)
# cuDNN says no more than this when it cannot make its handle, and for faults of other kinds.
_PERHAPS_NO_MEMORY = re.compile(r"CUDNN_STATUS_INTERNAL_ERROR\b")


class Images(Protocol):
    """A tensor of images, or anything that reads them on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: Tensor, /) -> Tensor: ...


@dataclass
class Chunker:
    size: int

    @classmethod
    def fitting(cls, images: Images, device: torch.device) -> Self:
        """Size chunks by the device's whole memory, not what is free: figures depend on it."""
        most, values = _CPU_IMAGES, _CPU_VALUES
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            most, values = _GPU_IMAGES, memory // _GPU_BYTES_PER_VALUE
        each = images[torch.tensor([0])].numel()
        return cls(max(1, min(most * max(1, min(_DIGIT // each, _MOST_GROWTH)), values // each)))

    def map(self, work: Callable[[Tensor], Result], positions: Tensor) -> Iterator[Result]:
        """Call `work` on each chunk. One that runs out of memory is halved and tried again."""
        while len(positions):
            chunk = positions[: self.size]
            try:
                result = work(chunk)
            except (RuntimeError, MemoryError) as error:
                if len(chunk) == 1 or not is_out_of_memory(error):
                    raise
                self.size = len(chunk) // 2
            else:
                positions = positions[len(chunk) :]
                yield result
                continue
            torch.cuda.empty_cache()  # cuBLAS and cuDNN cannot use what torch has cached

    def apply(self, work: Callable[..., tuple[Tensor, ...]], *batches: Tensor) -> list[Tensor]:
        """Return `work(*batches)`, computed in chunks."""

        def on(chunk: Tensor) -> tuple[Tensor, ...]:
            first = int(chunk[0])
            return work(*(batch[first : first + len(chunk)] for batch in batches))

        parts = list(self.map(on, torch.arange(len(batches[0]))))
        return list(parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True)))


def is_out_of_memory(error: BaseException, *, for_certain: bool = False) -> bool:
    """Return whether the error may mean that the host's or the device's memory ran out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    patterns = [_NO_MEMORY] if for_certain else [_NO_MEMORY, _PERHAPS_NO_MEMORY]
    said = any(pattern.search(str(error)) for pattern in patterns)
    return said and isinstance(error, RuntimeError | OSError)
