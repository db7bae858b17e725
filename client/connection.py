"""HTTP to the service, with its refusals as `ServiceError`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, Self

import httpx

from shiftproof.client.errors import ServiceError
from shiftproof.client.files import File, writing

Document = dict[str, Any]

PATIENT = httpx.Timeout(60, read=None)
_PAGE = 1000
_DRAWING_SECONDS = 300
_BINARY = {"Content-Type": "application/octet-stream"}


class Connection:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):  # httpx would repeat it in its error
            raise ServiceError("The token holds characters that no token has. Copy it again.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            given = httpx.URL(url)
        except httpx.InvalidURL:  # its message may quote a password
            raise ServiceError("The service's URL must read http://HOST:PORT.") from None
        # httpx logs each request's URL, so a proxy's password is kept out of it.
        self._address = given.copy_with(userinfo=b"")
        auth = (given.username, given.password) if given.userinfo else None
        self._http = httpx.Client(
            base_url=self._address, auth=auth, headers=headers, transport=transport, timeout=60
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _all(
        self,
        path: str,
        filters: Mapping[str, Any],
        limit: int | None = None,
        cursor: str | None = None,
    ) -> list[Document]:
        """Return the items of every page from `cursor` on, or the first `limit` of them."""
        items: list[Document] = []
        params = query(filters, limit=min(limit or _PAGE, _PAGE))
        while True:
            page = self._call("GET", path, params=params | ({"cursor": cursor} if cursor else {}))
            items += page["items"]
            if (cursor := page["next"]) is None or (limit and len(items) >= limit):
                return items[:limit]

    def _content(self, path: str, params: Mapping[str, Any]) -> bytes:
        with self._answer("GET", path, params=params, timeout=_DRAWING_SECONDS) as response:
            return response.read()

    def _download(self, path: str, params: Mapping[str, Any], file: File) -> None:
        with writing(file) as opened, self._answer("GET", path, params=params) as response:
            try:
                opened.writelines(response.iter_bytes())
            except httpx.HTTPError as error:
                raise ServiceError(
                    f"The download broke off ({error}). Try again. If it breaks off again, "
                    "`shiftproof doctor --checksums` on the service's host finds a damaged file."
                ) from error

    def _upload(self, path: str, file: IO[bytes], params: Mapping[str, Any]) -> Document:
        """Stream a file to the service, and wait as long as it needs to read it."""
        options = {"params": params, "headers": _BINARY, "timeout": PATIENT}
        return self._call("POST", path, content=file, **options)

    def _call(self, method: str, path: str, **options: Any) -> Document:
        with self._answer(method, path, **options) as response:
            return self._document(response)

    @contextmanager
    def _answer(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Make a request, and yield its successful response with the body unread."""
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    problem = self._document(response)
                    raise ServiceError(str(problem.get("detail", problem)), response.status_code)
                yield response
        except httpx.HTTPError as error:
            raise ServiceError(
                f"No service answers at {self._address} ({error}). Start one with "
                "`shiftproof serve`, or correct the URL, which begins with http:// or https://."
            ) from error

    def _document(self, response: httpx.Response) -> Document:
        try:
            document = json.loads(response.read())
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise ServiceError(
                f"{self._address} answered {response.status_code}, and not as shiftproof does. "
                "Check the URL.",
                response.status_code,
            )
        return document


def query(filters: Mapping[str, Any], **own: Any) -> dict[str, Any]:
    """Turn filters into parameters. An empty list is refused, as it would match everything."""
    params = {}
    for name, value in filters.items():
        if name in ("format", "limit", "cursor"):
            raise ValueError(f"{name} is no filter: the client fetches all that matches.")
        if value is not None:
            several = isinstance(value, Iterable) and not isinstance(value, str)
            params[name] = list(value) if several else [value]
            if not params[name]:
                raise ValueError(f"The filter {name} is empty. Give a value, or leave it out.")
    return params | own
