"""Which errors mean a want of memory, and what is done about them."""

import errno

import pytest
import torch

from shiftproof.core.chunks import Chunker, is_out_of_memory
from shiftproof.core.errors import InputError

CERTAIN = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    torch.AcceleratorError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    MemoryError(),
]
POSSIBLE = RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
OTHERS = [
    torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED"),
    RuntimeError(
        "more than one element of the written-to tensor refers to a single memory location"
    ),
    InputError("there is no class called 'out of memory'"),
]


def failing_above(size, error):
    def work(chunk):
        if len(chunk) > size:
            raise error
        return chunk.tolist()

    return work


@pytest.mark.parametrize("error", [*CERTAIN, POSSIBLE], ids=str)
def test_a_chunk_that_does_not_fit_is_halved_with_the_cache_emptied(error, monkeypatch):
    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    found = Chunker(8).map(failing_above(3, error), torch.arange(8))
    assert list(found) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert len(emptied) == 2
    assert is_out_of_memory(error, for_certain=True) == (error is not POSSIBLE)
    with pytest.raises(type(error)):
        list(Chunker(8).map(failing_above(0, error), torch.arange(8)))


@pytest.mark.parametrize("error", OTHERS, ids=str)
def test_any_other_error_is_raised_at_once(error):
    assert not is_out_of_memory(error)
    with pytest.raises(type(error)):
        list(Chunker(8).map(failing_above(4, error), torch.arange(8)))


def test_the_hosts_own_refusals_count():
    with pytest.raises(RuntimeError) as refused:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(refused.value)
    assert is_out_of_memory(OSError(errno.ENOMEM, "Cannot allocate memory"))
