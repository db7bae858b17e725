"""Pass heavy routes to a second process. In a thread they would hold up all the others."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine
from hmac import compare_digest
from typing import Any, Protocol

import httpx
from anyio import CancelScope
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftproof.api.error_handlers import problem

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_KEY, _STATE = "x-renderer-key", "x-renderer-state"
_OF_THE_CONNECTION = ("connection", "date", "server", "transfer-encoding")
# nginx's status for a client that has left. Only the metrics see it.
_CLIENT_LEFT = 499


class Renderer(Protocol):
    """The second process, which answers on loopback to whoever has its key."""

    key: str

    def port(self) -> int:
        """Return its port, starting it if it is not running."""


class Forwarder:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(limits=limits)

    async def forward(self, request: Request) -> Response:
        """Return the renderer's answer to a GET that the guard has let in."""
        scope, known = request.scope, request.scope.get("state", {})
        # What the pages show of who is asking.
        state = {name: known.get(name) for name in ("token_name", "read_only")}
        state |= {"session": True} if "session" in known else {}
        headers = {_KEY: self._renderer.key, _STATE: json.dumps(state)}
        target = scope["raw_path"] + b"?" + scope["query_string"]
        url = f"http://127.0.0.1:{self._renderer.port()}"
        asked = httpx.Request("GET", url, headers=headers, extensions={"target": target})
        try:
            answer = await self._transport.handle_async_request(asked)
        except httpx.TransportError:
            return problem(
                503,
                "The process that draws and exports has ended, most often for want of memory. "
                "Try again, or narrow the filters. The API's log has more.",
            )
        kept = {k: v for k, v in answer.headers.items() if k not in _OF_THE_CONNECTION}
        if answer.is_error:  # whole, since a browser gets it as a page
            return Response(await answer.aread(), answer.status_code, kept)
        return StreamingResponse(_body(answer), answer.status_code, kept)


async def _body(answer: httpx.Response) -> AsyncIterator[bytes]:
    try:
        async for part in answer.aiter_raw():
            yield part
    finally:
        with CancelScope(shield=True):
            await answer.aclose()


class Offloaded(APIRoute):
    """A GET route that reads or computes much. With no renderer, it is answered here."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def here_or_there(request: Request) -> Response:
            forwarder: Forwarder | None = request.app.state.forwarder
            if forwarder and self.is_heavy(request):
                return await forwarder.forward(request)
            return await handle(request)

        return here_or_there

    def is_heavy(self, request: Request) -> bool:
        return True


class Drawn(Offloaded):
    """A route that draws. Its requests wait their turn without holding a thread or any data."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def in_turn(request: Request) -> Response:
            async with request.app.state.services.drawing:
                if await request.is_disconnected():
                    return Response(status_code=_CLIENT_LEFT)
                return await handle(request)

        return in_turn


class FromForwarder:
    """The renderer's only guard: middleware that lets in the API that started it."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if not compare_digest(headers.get(_KEY, "").encode(), self._key.encode()):
                return await problem(403, "This port is not the API's.")(scope, receive, send)
            scope.setdefault("state", {}).update(json.loads(headers[_STATE]))
        return await self._app(scope, receive, send)
