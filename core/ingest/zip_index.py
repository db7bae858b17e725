"""Open a zip file without keeping its list of members in memory."""

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

# All that `ZipFile.open` asks of a member, and its name as it is shown.
_FIELDS = (
    *("filename", "orig_filename", "header_offset", "flag_bits", "external_attr"),
    *("compress_type", "compress_size", "file_size", "CRC"),
)
_KEPT_IN_MEMORY = 10**6
Taker = Callable[[zipfile.ZipInfo], None]


@contextmanager
def open_zip(
    file: IO[bytes], check: Taker
) -> Iterator[tuple[zipfile.ZipFile, Iterator[zipfile.ZipInfo]]]:
    """The archive and its members, each of which has been shown to `check` by then."""
    with SpooledTemporaryFile(_KEPT_IN_MEMORY) as index:

        def note(member: zipfile.ZipInfo) -> None:
            check(member)
            index.write(f"{json.dumps([getattr(member, name) for name in _FIELDS])}\n".encode())

        with _Forgetful(file, note) as opened:
            index.seek(0)
            yield opened, map(_restored, index)


def _restored(line: bytes) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo()
    for name, value in zip(_FIELDS, json.loads(line), strict=True):
        setattr(member, name, value)
    return member


class _Forgetful(zipfile.ZipFile):
    """It hands each member on as it reads of it, where `ZipFile` would keep 600 bytes."""

    def __init__(self, file: IO[bytes], take: Taker) -> None:
        self._stand_ins = {"filelist": _Relay(take), "NameToInfo": _Void()}
        super().__init__(file)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, vars(self).get("_stand_ins", {}).get(name, value))


class _Relay(list[zipfile.ZipInfo]):
    def __init__(self, take: Taker) -> None:
        self._take = take

    def append(self, member: zipfile.ZipInfo, /) -> None:
        self._take(member)


class _Void(dict[str, zipfile.ZipInfo]):
    def __setitem__(self, name: str, member: zipfile.ZipInfo, /) -> None:
        pass
