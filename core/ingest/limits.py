"""How much an archive may unpack to."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from shiftproof.core.errors import InputError

_MEGABYTE = 10**6
# Any archive may unpack to this much, since a few blank scans compress without bound.
_SMALL = 100 * _MEGABYTE
# No reading of a file's content asks for more. A zip's list of names comes on top.
_LARGEST_READ = _MEGABYTE
_BYTES_PER_NAME, _TAR_BYTES_PER_MEMBER = 256, 4096
_ENTRY = b"PK\x01\x02"  # starts each entry of a zip's list of names


class TooLargeError(InputError):
    pass


@dataclass(frozen=True)
class Limits:
    size: int = 50 * 10**9
    members: int = 1_000_000
    # Unpacked bytes for each packed one. Images hardly compress.
    ratio: int = 100


LIMITS = Limits()


def too_many(name: str, limits: Limits) -> TooLargeError:
    return TooLargeError(
        f"{name} holds over {limits.members:,} files and folders, the limit. Pack fewer, or "
        "unpack it and give the folder."
    )


class Budget:
    """What one archive has used of its limits."""

    def __init__(self, limits: Limits, name: str, packed: int) -> None:
        self._limits, self._name = limits, name
        self._allowed = min(limits.size, max(_SMALL, limits.ratio * packed))
        self._members = self._size = 0
        self._unclaimed = packed

    def spend(self, size: int, packed: int = 0) -> None:
        self._unclaimed -= packed
        if self._unclaimed < 0:  # members that overlap would have the same bytes read for each
            raise EOFError
        self._members += 1
        self._size += size
        if self._members > self._limits.members:
            raise too_many(self._name, self._limits)
        if self._size > self._allowed:
            raise self._too_large()

    def zip_reader(self, file: IO[bytes]) -> IO[bytes]:
        """Guard a zip file, whose whole list of names `zipfile` parses before it can be counted."""
        largest = _LARGEST_READ + _BYTES_PER_NAME * self._limits.members

        def read(size: int) -> bytes:
            if size > largest or (piece := file.read(size)).count(_ENTRY) > self._limits.members:
                raise too_many(self._name, self._limits)
            return piece

        return _Checked(file, read)

    def tar_reader(self, file: IO[bytes]) -> IO[bytes]:
        """Guard a tar file, whose headers `tarfile` reads at any length."""

        def read(size: int) -> bytes:
            headers = _LARGEST_READ + _TAR_BYTES_PER_MEMBER * self._members
            if size > _LARGEST_READ or file.tell() > self._size + headers:
                raise TooLargeError(
                    f"{self._name} unpacks to over {_LARGEST_READ:,} bytes that are in no file. "
                    "Pack the images again."
                )
            return file.read(size)

        return _Checked(file, read)

    def _too_large(self) -> TooLargeError:
        ratio = f" for its size, at {self._limits.ratio} to 1"
        return TooLargeError(
            f"{self._name} unpacks to over {self._allowed / _MEGABYTE:,g} MB, the limit"
            f"{ratio * (self._allowed < self._limits.size)}. Pack less, or unpack it and give "
            "the folder."
        )


class _Checked(io.BytesIO):
    """A file whose reads go through a function that may refuse them."""

    def __init__(self, file: IO[bytes], read: Callable[[int], bytes]) -> None:
        self._file, self._read = file, read

    def read(self, size: int | None = -1, /) -> bytes:
        return self._read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()
