"""Read a JSON request strictly: of the right type, within a limit, and with no repeated key."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from shiftproof.spec.parsing import MAX_SPEC_BYTES, parse_json

_TOO_LARGE = f"A spec may hold at most {MAX_SPEC_BYTES:,} bytes."


class _ReadRequest(Request):
    """A request whose body has been read and parsed."""

    def __init__(self, request: Request, content: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._content = content
        self._document = parse_json(content)

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._document


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(request: Request) -> Response:
            # A foreign web page can post any other type without the browser asking first.
            media_type = request.headers.get("content-type", "").partition(";")[0]
            if media_type.strip().lower() != "application/json":
                raise HTTPException(415, "Send JSON, with `Content-Type: application/json`.")
            announced = request.headers.get("content-length", "")
            if announced.isdecimal() and float(announced) > MAX_SPEC_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            content = bytearray()
            async for part in request.stream():
                content += part
                if len(content) > MAX_SPEC_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
            return await handle(_ReadRequest(request, bytes(content)))

        return read_and_handle if self.body_field else handle
