"""Who may ask what. It stands before every route, so none can forget it."""

import platform
from contextlib import suppress
from enum import Enum, auto
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from anyio import to_thread
from sqlalchemy.exc import DBAPIError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftproof.api.problems import database_down, problem
from shiftproof.store import tokens
from shiftproof.store.database import Database

HEALTH = ("/healthz", "/readyz")
SESSION = "/ui/session"
_HOW = "`shiftproof token create NAME` makes one; send it as `Authorization: Bearer TOKEN`."


class Access(Enum):
    # Open until the first token is made.
    OPEN_AT_FIRST = auto()
    TOKENS_ONLY = auto()
    # The caller is a command in this process, which holds the database anyway.
    TRUSTED = auto()


class Guard:
    def __init__(self, database: Database, access: Access, allowed_hosts: str) -> None:
        self._database = database
        self._access = access
        names = ["localhost", platform.node(), *allowed_hosts.replace(",", " ").split()]
        self._hosts = set(map(_host_name, names)) - {None}

    def refusal(self, request: Request) -> Response | None:
        if self._access == Access.TRUSTED:
            return None
        if self._access == Access.OPEN_AT_FIRST and not tokens.ever_made(self._database):
            return self._foreign_host(request) or _foreign_page(request)
        self._access = Access.TOKENS_ONLY

        bearer = bearer_token(request)
        token = request.cookies.get(cookie_name(request)) if bearer is None else bearer
        if not token:
            return _unknown(f"This service needs a token. {_HOW}")
        if (holder := tokens.holder(self._database, token)) is None:
            return _unknown(f"The token is wrong, or has been revoked. {_HOW}")
        # SameSite is not enough: a page on another port of this host is sent the cookie too.
        if bearer is None and (foreign := _foreign_page(request)):
            return foreign
        request.state.token_name = holder.name
        request.state.read_only = not holder.may_write
        if not holder.may_write and not _only_reads(request):
            return problem(403, "This token is read-only. Use one made without --read-only.")
        return None

    def _foreign_host(self, request: Request) -> Response | None:
        """A page can point its own name at this address, but an address is nobody's name."""
        name = _host_name(request.headers.get("host", ""))
        with suppress(ValueError):
            ip_address(name or "")
            return None
        if name in self._hosts:
            return None
        return problem(
            403,
            "Without a token, this service answers only to its address and its host's name. "
            "Add this name to SHIFTPROOF_ALLOWED_HOSTS, or make a token.",
        )


class Guarded:
    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app = app
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and scope["path"] not in HEALTH:
            try:
                refusal = await to_thread.run_sync(self._guard.refusal, Request(scope))
            except DBAPIError as error:
                refusal = database_down(error)
        await (refusal or self._app)(scope, receive, send)


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def cookie_name(request: Request) -> str:
    """Ports share their cookies, and two services on one host must not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"shiftproof_{port}" if port.isascii() and port.isdecimal() else "shiftproof"


def document(openapi: dict[str, Any]) -> None:
    openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in openapi["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in HEALTH else [{"token": []}]


def _foreign_page(request: Request) -> Response | None:
    headers = request.headers
    # A browser names no origin for an image or a script, but says where it was asked for.
    embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    own = {f"{scheme}://{headers.get('host', '')}".lower() for scheme in ("http", "https")}
    if (embedded and not followed_link) or headers.get("origin", min(own)).lower() not in own:
        return problem(403, "A page from another site may not use this service.")
    return None


def _only_reads(request: Request) -> bool:
    path = request.scope["path"]
    dry_run = (path, request.scope["query_string"]) == ("/experiments", b"dry_run=true")
    return request.method in ("GET", "HEAD") or dry_run or path == SESSION


def _unknown(detail: str) -> Response:
    return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def _host_name(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
