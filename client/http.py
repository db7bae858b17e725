"""Calls to the API, with its answers as plain dictionaries."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx

Document = dict[str, Any]

_PAGE = 1000


class ServiceError(Exception):
    """The service refused a request, or, where `status` is None, could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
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
            self._http = httpx.Client(
                base_url=url, headers=headers, transport=transport, timeout=60
            )
        except httpx.InvalidURL:  # its message may quote a password
            raise ServiceError("The service's URL must read http://HOST:PORT.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, spec: Mapping[str, Any]) -> Document:
        """Queue a spec, and return its experiment."""
        return self._call("POST", "/experiments", json=spec)

    def dry_run(self, spec: Mapping[str, Any]) -> Document:
        """The runs that a spec would make, and what they would reuse. Nothing is queued."""
        return self._call("POST", "/experiments", json=spec, params={"dry_run": True})

    def experiment(self, experiment_id: str) -> Document:
        return self._call("GET", f"/experiments/{quote(experiment_id, safe='')}")

    def cancel(self, experiment_id: str) -> Document:
        return self._call("POST", f"/experiments/{quote(experiment_id, safe='')}/cancel")

    def retry(self, experiment_id: str) -> Document:
        """Queue its failed runs again."""
        return self._call("POST", f"/experiments/{quote(experiment_id, safe='')}/retry")

    def results(self, **filters: Any) -> list[Document]:
        """Every row that matches. A filter takes one value or a list."""
        return self._all("/results", filters)

    def certificates(self, experiment_id: str) -> list[Document]:
        """Its certified-accuracy curves, with their envelopes over σ."""
        return self._all(f"/experiments/{quote(experiment_id, safe='')}/certificates", {})

    def datasets(self) -> list[Document]:
        return self._all("/datasets", {})

    def workers(self) -> list[Document]:
        return self._all("/workers", {})

    def require_ready(self) -> None:
        """Raises `ServiceError`, with the cause, unless the database and the broker answer."""
        self._call("GET", "/readyz")

    def _all(self, path: str, filters: Mapping[str, Any]) -> list[Document]:
        items: list[Document] = []
        params = {**filters, "limit": _PAGE}
        while True:
            page = self._call("GET", path, params=params)
            items += page["items"]
            if page["next"] is None:
                return items
            params["cursor"] = page["next"]

    def _call(self, method: str, path: str, **options: Any) -> Document:
        address = self._http.base_url.copy_with(userinfo=b"")
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise ServiceError(
                f"No service answers at {address} ({error}). Start one with `shiftproof serve`, "
                "or correct the URL, which begins with http:// or https://."
            ) from error
        try:
            document = response.json()
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise ServiceError(
                f"{address} answered {response.status_code}, and not as shiftproof does. "
                "Check the URL.",
                response.status_code,
            )
        if not response.is_success:
            raise ServiceError(str(document.get("detail", document)), response.status_code)
        return document
