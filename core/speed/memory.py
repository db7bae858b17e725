"""Keep one step's memory for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# glibc's numbers for these options.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_NEVER, _MEBIBYTE = 2**31 - 1, 2**20


@contextmanager
def recycled() -> Iterator[None]:
    """Stop glibc from handing large tensors back to the kernel, which would zero them again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    library.mallopt(_MMAP_THRESHOLD, _NEVER)
    library.mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        # The old values cannot be read. These are where glibc's own adjustment ends.
        library.mallopt(_MMAP_THRESHOLD, 32 * _MEBIBYTE)
        library.mallopt(_TRIM_THRESHOLD, 64 * _MEBIBYTE)
        library.malloc_trim(0)
