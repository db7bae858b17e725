"""Tell a host's file from what hosts send in its place."""

import re

import httpx

from shiftproof.core.errors import ShiftproofError

# How much of a body is looked at.
HEAD_SIZE = 16_384

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", re.IGNORECASE)
_QUOTA = re.compile(rb"quota|too many (users|requests)", re.IGNORECASE)
# gzip, zip, and the tar inside a gzip that the host has undone.
_PACKED = re.compile(rb"\x1f\x8b|PK|.{257}ustar", re.DOTALL)


class DownloadError(ShiftproofError):
    pass


def check_answer(response: httpx.Response, head: bytes) -> None:
    """Raise `DownloadError` unless the body, which starts with `head`, is (part of) the file."""
    status = response.status_code
    if status in (httpx.codes.NOT_FOUND, httpx.codes.GONE):
        raise DownloadError(f"the link is dead (status {status})")
    # Hosts mislabel their pages, so the bytes count as well as the type.
    page = response.headers.get("Content-Type", "").startswith("text/html") or _PAGE.match(head)
    midway = status == httpx.codes.PARTIAL_CONTENT and span(response)[0] != 0
    if response.is_success and not page and (midway or _PACKED.match(head)):
        return
    if status == httpx.codes.TOO_MANY_REQUESTS or _QUOTA.search(head):
        raise DownloadError(
            "the host sent a quota page: the file has been downloaded too often, which can take "
            "a day to clear"
        )
    if response.is_server_error:
        raise DownloadError(f"the host is failing (status {status})")
    if not response.is_success:
        raise DownloadError(f"the host refuses to send it (status {status})")
    if page:
        raise DownloadError("a web page came in place of the file, such as a sign-in form")
    raise DownloadError(f"what came is no archive: it starts with {head[:40]!r}")


def span(response: httpx.Response) -> tuple[int | None, int | None]:
    """Return where in the file the body starts, and the file's size, as far as the host says."""
    if response.status_code == httpx.codes.OK:
        length = response.headers.get("Content-Length")
        return 0, int(length) if length else None
    stated = re.fullmatch(
        r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", "")
    )
    start, size = stated.groups() if stated else (None, None)
    return int(start) if start else None, int(size) if size else None


def version(response: httpx.Response) -> str | None:
    """Return what names this version of the file in an If-Range header, where a weak tag cannot."""
    tag: str = response.headers.get("ETag", "")
    name: str = tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
    return name if name and name.isascii() else None
