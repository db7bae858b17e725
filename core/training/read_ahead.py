"""Read a split's next chunk on a thread, while the device works on the one before."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

from shiftproof.core.chunks import Images


@contextmanager
def reading_ahead(images: Images, device: torch.device) -> Iterator[Callable[[Tensor], Tensor]]:
    """Yield a function from positions to their images on the device.

    It expects each chunk to follow the last, at the same size, and reads any other on demand.
    """
    if device.type == "cpu":  # a second thread would only take a core from the first
        yield images.__getitem__
        return
    ahead: tuple[Tensor, Future[Tensor]] | None = None

    def read(positions: Tensor) -> Tensor:
        chunk = images[positions]
        return chunk.pin_memory() if device.type == "cuda" else chunk

    def take(positions: Tensor) -> Tensor:
        nonlocal ahead
        expected = ahead if ahead and torch.equal(ahead[0], positions) else None
        chunk = expected[1] if expected else reader.submit(read, positions)
        following = torch.arange(len(images))[int(positions[-1]) + 1 :][: len(positions)]
        ahead = (following, reader.submit(read, following)) if len(following) else None
        return chunk.result().to(device, non_blocking=True)

    # Every read is on this one thread, so a dataset need not be safe for several.
    with ThreadPoolExecutor(1, "read-ahead") as reader:
        yield take
