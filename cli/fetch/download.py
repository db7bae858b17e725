"""Download a file with the model hub's client, so that it has its name only once it is whole."""

import errno
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import count
from pathlib import Path

from huggingface_hub import get_session
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from shiftproof.cli.output.terminal import say
from shiftproof.core.catalogue.downloads import Download, file_md5, file_sha256
from shiftproof.core.errors import ShiftproofError, described
from shiftproof.core.hashing import digest

# How much of a body is looked at.
_HEAD_SIZE = 16_384
# The client would start again for ever on a host that ignores ranges and always hangs up.
_MAX_RESTARTS = 3

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", re.IGNORECASE)
_QUOTA = re.compile(rb"quota|too many (users|requests)", re.IGNORECASE)
# gzip, zip, Parquet, and the tar inside a gzip that the host has undone.
_PACKED = re.compile(rb"\x1f\x8b|PK|PAR1|.{257}ustar", re.DOTALL)

_WEB_PAGE = "a web page came in place of the file, such as a sign-in form"
_QUOTA_PAGE = (
    "the host sent a quota page: the file has been downloaded too often, which can take a day to "
    "clear"
)


class DownloadError(ShiftproofError):
    pass


class _WrongBytesError(DownloadError):
    """What has arrived is not the file, and is not worth keeping."""


def download(wanted: Download, folder: Path, headers: Mapping[str, str] | None = None) -> Path:
    """Return the file in `folder`, from the first of its URLs that gives it."""
    path, failures = folder / wanted.filename, []
    if path.exists():
        with suppress(_WrongBytesError):
            _verify(wanted, path)
            return path
    for url in wanted.urls:
        # Two hosts' bytes, or two versions', need not be the same.
        part = folder / f"{wanted.filename}.{digest(wanted.sha256 or url)[:8]}.part"
        try:
            _complete(wanted, url, part, headers or {})
            return part.replace(path)
        except DownloadError as error:
            failures.append(f"{url}: {error}")
    raise DownloadError("\n  ".join([f"{wanted.filename} could not be downloaded.", *failures]))


def _complete(wanted: Download, url: str, part: Path, headers: Mapping[str, str]) -> None:
    resumed = part.exists() and part.stat().st_size > 0
    try:
        _receive(wanted.filename, url, part, headers)
        _verify(wanted, part)
    except _WrongBytesError:
        part.unlink()
        if not resumed:
            raise
        say(f"The earlier part of {wanted.filename} does not fit the rest. Restarting.")
        _complete(wanted, url, part, headers)


def _receive(name: str, url: str, part: Path, headers: Mapping[str, str]) -> None:
    """Append the rest of the file to `part`. `hf_hub_download` would delete it on a failure."""
    with part.open("ab") as file, _checked_responses(part):
        if have := file.tell():
            say(f"Resuming {name} after {have:,} bytes.")
        try:
            http_get(
                url,
                file,
                resume_size=have,
                headers={**headers, "Accept-Encoding": "identity"},
                displayed_filename=name,
            )
        except httpx.HTTPError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # the last try got it all, as the checksum will show
            problem = "the transfer failed; check the network"
            if file.tell():
                problem = f"the transfer was cut off after {file.tell():,} bytes, which are kept"
            elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                problem = "there is no connection; check the network"
            raise DownloadError(f"{problem} ({described(error)})") from error
        except OSError as error:
            if error.errno:  # the disk's
                raise
            raise _WrongBytesError("the host sent another length than it announced") from error


@contextmanager
def _checked_responses(part: Path) -> Iterator[None]:
    """Check each response before the client reads it, as it would write a page over the part."""
    restarts = count(1)

    def check(response: httpx.Response) -> None:
        _require_file(response)
        if not response.is_success:
            return
        restarting = "Range" in response.request.headers and response.status_code == HTTPStatus.OK
        if restarting and next(restarts) > _MAX_RESTARTS:
            raise DownloadError("the host keeps hanging up, and cannot resume")
        needed = int(response.headers.get("Content-Length", 0)) - restarting * part.stat().st_size
        if needed > shutil.disk_usage(part.parent).free:
            raise OSError(errno.ENOSPC, f"{needed:,} more bytes are to come")

    session = get_session()
    # This sets the hub's own hook aside, or HF_HUB_OFFLINE would bar the other hosts too.
    hooks, session.event_hooks = session.event_hooks, {"response": [check]}
    try:
        yield
    finally:
        session.event_hooks = hooks


def _require_file(response: httpx.Response) -> None:
    """Raise `DownloadError` for a refusal, or a page that comes in place of the file."""
    status, headers = response.status_code, response.headers
    limited = status == HTTPStatus.TOO_MANY_REQUESTS
    if response.is_redirect or status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return
    if limited and "RateLimit" in headers:  # the hub's limit, which its client waits out
        return
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise DownloadError(f"the link is dead (status {status})")
    if response.is_server_error:
        raise DownloadError(f"the host is failing (status {status})")
    if not response.is_success or headers.get("Content-Type", "").startswith("text/html"):
        head = next(response.iter_bytes(_HEAD_SIZE), b"")
        if limited or _QUOTA.search(head):
            raise DownloadError(_QUOTA_PAGE)
        refusal = f"the host refuses to send it (status {status})"
        raise DownloadError(_WEB_PAGE if response.is_success else refusal)
    # Hosts mislabel their pages. A body this short can be read here, and again by the client.
    if int(headers.get("Content-Length", _HEAD_SIZE)) < _HEAD_SIZE:
        head = response.read()
        if (status == HTTPStatus.OK or _PAGE.match(head)) and (problem := _no_archive(head)):
            raise DownloadError(problem)


def _no_archive(head: bytes) -> str | None:
    """Say what a file that starts with `head` is, unless it is an archive."""
    if _PACKED.match(head):
        return None
    if _QUOTA.search(head):
        return _QUOTA_PAGE
    return _WEB_PAGE if _PAGE.match(head) else f"what came is no archive: it starts {head[:40]!r}"


def _verify(wanted: Download, path: Path) -> None:
    with path.open("rb") as file:
        if problem := _no_archive(file.read(_HEAD_SIZE)):
            raise _WrongBytesError(problem)
    checksums = (("MD5", wanted.md5, file_md5), ("SHA-256", wanted.sha256, file_sha256))
    for kind, published, checksum in checksums:
        if published and (found := checksum(path)) != published:
            raise _WrongBytesError(f"its {kind} is {found}, not the published {published}")
    if wanted.size not in (None, size := path.stat().st_size):
        # A host may pack a folder anew for each request. The archive's own CRC will decide.
        say(f"{wanted.filename} has {size:,} bytes, not the published {wanted.size:,}.")
