"""Download a file, so that it has its name only once it is whole."""

import hashlib
from pathlib import Path

import httpx
from rich.progress import DownloadColumn, Progress

from shiftproof.cli.terminal import err
from shiftproof.core.catalogue.datasets import Download
from shiftproof.core.errors import ShiftproofError


class DownloadError(ShiftproofError):
    pass


def download(wanted: Download, folder: Path) -> Path:
    path, failures = folder / wanted.filename, []
    if path.exists():
        return path
    partial = folder / f"{wanted.filename}.part"
    for url in wanted.urls:
        try:
            _receive(url, partial)
            _verify(partial, wanted.md5)
        except (httpx.HTTPError, DownloadError) as error:
            failures.append(f"{url}: {error}")
        else:
            return partial.replace(path)
    raise DownloadError(f"{wanted.filename} could not be downloaded ({'; '.join(failures)}).")


def _receive(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as response:
        if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the last try got it all
        if not response.is_success:
            raise DownloadError(f"the link is dead or blocked, with status {response.status_code}")
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise DownloadError("a web page came in place of the file, such as a quota notice")
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            have = 0
        length = response.headers.get("Content-Length")
        bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=err)
        with partial.open("ab" if have else "wb") as file, bar:
            total = have + int(length) if length else None
            task = bar.add_task(partial.stem, total=total, completed=have)
            for part in response.iter_raw():
                bar.advance(task, file.write(part))


def _verify(path: Path, md5: str | None) -> None:
    if md5 is None:
        return
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != md5:
        path.unlink()
        raise DownloadError(f"its MD5 is {found}, not the published {md5}")
