"""Count, time and log each request."""

import logging
from time import perf_counter

from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftproof.api.auth import HEALTH

log = logging.getLogger("shiftproof.api.requests")

_METHODS = ("GET", "HEAD", "POST", "DELETE")


class Observed:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "shiftproof_http_request_seconds",
            "Time until the answer begins",
            ["method", "route", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, begun = perf_counter(), False

        async def observe(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun = True
                self._record(scope, message["status"], perf_counter() - start)
            await send(message)

        try:
            await self._app(scope, receive, observe)
        except Exception:
            if scope["type"] == "http" and not begun:
                self._record(scope, 500, perf_counter() - start)
            raise

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Nothing that a caller typed: it could flood the labels, or hold a secret.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._seconds.labels(method, route, status).observe(seconds)
        routine = route in HEALTH or (method in ("GET", "HEAD") and status < 400)
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
        # Once it has been found, an id is ours, and so is safe to show.
        path = scope["path"] if status < 300 else route
        holder = scope.get("state", {}).get("token_name")
        log.log(
            logging.DEBUG if routine else logging.INFO,
            f"{method} {path} {status}" + (f" by {holder}" if holder else ""),
            extra=fields | {"token_name": holder},
        )
