"""Download a file, so that it has its name only once it is whole."""

import json
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import httpx
from rich.progress import DownloadColumn, Progress

from shiftproof.cli.fetch.responses import HEAD_SIZE, DownloadError, check_answer, span, version
from shiftproof.cli.output.terminal import err, say
from shiftproof.core.catalogue.downloads import Download, file_md5
from shiftproof.core.hashing import digest

TIMEOUT_SECONDS = 30


class _StalePartError(Exception):
    """What was kept from an earlier try cannot be continued."""


def download(wanted: Download, folder: Path) -> Path:
    path, failures = folder / wanted.filename, []
    if path.exists():
        return path
    for url in wanted.urls:
        transfer = _Transfer(wanted, url, folder)
        try:
            return transfer.finish().replace(path)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            failures.append(f"{url}: there is no connection ({error}); check the network")
        except httpx.HTTPError as error:
            failures.append(f"{url}: {transfer.cut_off()} ({error})")
        except DownloadError as error:
            failures.append(f"{url}: {error}")
    raise DownloadError("\n  ".join([f"{wanted.filename} could not be downloaded.", *failures]))


class _Transfer:
    """One mirror's copy. Each has its own part, as two mirrors' bytes need not be the same."""

    def __init__(self, wanted: Download, url: str, folder: Path) -> None:
        self._wanted = wanted
        self._url = url
        self._part = folder / f"{wanted.filename}.{digest(url)[:8]}.part"
        # The version and the size of the file that the part is from.
        self._origin = self._part.with_suffix(".json")

    def finish(self) -> Path:
        try:
            self._receive()
        except _StalePartError:
            say(
                f"The host cannot continue the earlier part of {self._wanted.filename}. Restarting."
            )
            self._part.unlink()
            self._receive()
        return self._part

    def cut_off(self) -> str:
        return (
            f"the transfer was cut off after {self._have():,} bytes, which are kept to resume from"
        )

    def _have(self) -> int:
        return self._part.stat().st_size if self._part.exists() else 0

    def _receive(self) -> None:
        try:
            old_version, old_size = json.loads(self._origin.read_text())
            have = self._have()
        except (OSError, ValueError):
            old_version, old_size, have = None, None, 0
        headers = {"Accept-Encoding": "identity"}
        if have:
            headers |= {"Range": f"bytes={have}-"} | (
                {"If-Range": old_version} if old_version else {}
            )
        with httpx.stream(
            "GET", self._url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS
        ) as response:
            start, size = span(response)
            # Not every host heeds If-Range.
            changed = _differ(old_version, version(response)) or _differ(old_size, size)
            if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                if changed or have != (size or old_size):
                    raise _StalePartError
                self._verify(resumed=True)  # the last try got it all
                return
            body = response.iter_raw()
            head = _head(body)
            check_answer(response, head)
            if start is None or start > have or (start and changed):
                if have:
                    raise _StalePartError
                raise DownloadError("the host sent a piece of the file in place of the whole")
            self._write(chain([head], body), start, size, version(response))
            # With no size and no chunks, the end of the file looks like a lost connection.
            chunked = "Transfer-Encoding" in response.headers
            if self._have() < (size or (0 if chunked else self._wanted.size or 0)):
                raise DownloadError(self.cut_off())
        self._verify(resumed=start > 0)

    def _write(self, body: Iterator[bytes], start: int, size: int | None, name: str | None) -> None:
        total = size or self._wanted.size
        if total and total - self._have() > shutil.disk_usage(self._part.parent).free:
            raise DownloadError(f"its {total:,} bytes are more than the disk has free; make room")
        bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=err)
        with self._part.open("ab") as file, bar:
            file.truncate(start)
            if not start:
                self._origin.write_text(json.dumps([name, size]))
            task = bar.add_task(self._wanted.filename, total=total, completed=start)
            for piece in body:
                bar.advance(task, file.write(piece))

    def _verify(self, resumed: bool) -> None:
        wanted = self._wanted
        if wanted.md5 and (found := file_md5(self._part)) != wanted.md5:
            if resumed:
                raise _StalePartError
            self._part.unlink()
            raise DownloadError(f"its MD5 is {found}, not the published {wanted.md5}")
        if _differ(wanted.size, self._have()):
            # A host may pack a folder anew for each request. The archive's own CRC will decide.
            say(f"{wanted.filename} has {self._have():,} bytes, not the published {wanted.size:,}.")


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _head(body: Iterator[bytes]) -> bytes:
    head = b""
    while len(head) < HEAD_SIZE and (piece := next(body, None)) is not None:
        head += piece
    return head
