"""Who may ask what. It stands before every route, so none can forget it."""

import platform
import re
from collections.abc import Hashable
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from urllib.parse import quote, urlsplit

from anyio import to_thread
from sqlalchemy.exc import DBAPIError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftproof.api.error_handlers import database_down, problem
from shiftproof.core.errors import operator_command
from shiftproof.store.access import sessions, tokens
from shiftproof.store.db.database import Database

HEALTH = ("/healthz", "/readyz")
STATIC = "/ui/static"
SESSION = "/ui/session"
SIGNING = f"{SESSION}/signature"
_KEY = "x-session-key"
_SIGNED = re.compile(rb"(?:(.*)&)?signature=(\d{1,12}\.[0-9a-f]+)")
_DRY_RUN = re.compile(rb"dry_run=true(&cursor=\d+)?")
_PROXIED = ("forwarded", "x-forwarded-for", "x-real-ip")
_CREATE = operator_command("token create NAME")
_HOW = f"`{_CREATE}` makes one; send it as `Authorization: Bearer TOKEN`."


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
        self._allowed = set(map(_host_name, allowed_hosts.replace(",", " ").split())) - {None}
        self._hosts = self._allowed | {"localhost", _host_name(platform.node())} - {None}

    def refusal(self, request: Request) -> Response | None:
        if self._access == Access.TRUSTED:
            return None
        if self._access == Access.OPEN_AT_FIRST and not tokens.ever_made(self._database):
            return self._foreign_host(request) or self._proxied(request) or _foreign_page(request)
        self._access = Access.TOKENS_ONLY

        if bearer := bearer_token(request):
            holder = tokens.holder(self._database, bearer)
        elif bearer is None and cookie_name(request) in request.cookies:
            holder = self._signed_in(request)
        else:
            return _unknown(f"This service needs a token. {_HOW}")
        if holder is None:
            cause = "The token is wrong, or has been revoked." if bearer else "Sign in again."
            return _unknown(f"{cause} {_HOW}")
        # SameSite is not enough: a page on another port of this host is sent the cookie too.
        if bearer is None and (foreign := _foreign_page(request)):
            return foreign
        request.state.token_name = holder.name
        request.state.read_only = not holder.may_write
        if not holder.may_write and not _only_reads(request):
            return problem(403, "This token is read-only. Use one made without --read-only.")
        return None

    def credentials(self, request: Request) -> Hashable:
        """Return a key that is equal for two GETs which were let in, and would be refused alike."""
        presented = (request.headers.get(name) for name in ("authorization", "cookie", _KEY))
        return *presented, getattr(request.state, "signature", None)

    def _signed_in(self, request: Request) -> tokens.Holder | None:
        """Return the cookie's holder, if the session's key or a signature comes with it."""
        session = sessions.find(self._database, request.cookies[cookie_name(request)])
        if session is None:
            request.state.session_ended = True
            return None
        if not session.has_key(request.headers.get(_KEY, "")):
            signature = getattr(request.state, "signature", None)
            if request.method != "GET" or not signature or session.is_past(signature):
                return None
            query = request.scope["query_string"].decode("latin-1")
            if not session.has_signed(signed_part(request.scope["path"], query), signature):
                request.state.signature_refused = True
                return None
        request.state.session = session
        return session.holder

    def _foreign_host(self, request: Request) -> Response | None:
        """Refuse an unknown host name, which a foreign page could point at this address."""
        name = _host_name(request.headers.get("host", ""))
        if _address(name or "") or name in self._hosts:
            return None
        return problem(
            403,
            "Without a token, this service answers only to its address and its host's name. "
            "Add this name to SHIFTPROOF_ALLOWED_HOSTS, or make a token.",
        )

    def _proxied(self, request: Request) -> Response | None:
        """Refuse a request that a proxy has passed on to a loopback address."""
        address = _address((request.scope.get("server") or [""])[0])
        if (
            (address is None or address.is_loopback)
            and any(name in request.headers for name in _PROXIED)
            and _host_name(request.headers.get("host", "")) not in self._allowed
        ):
            return problem(
                403,
                "Without a token, this service does not answer through a proxy. Make a token, or "
                "add the proxy's name to SHIFTPROOF_ALLOWED_HOSTS.",
            )
        return None


class Guarded:
    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app = app
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and not _is_public(scope):
            _take_signature(scope)
            try:
                refusal = await to_thread.run_sync(self._guard.refusal, Request(scope))
            except DBAPIError as error:
                refusal = database_down(error)
        await (refusal or self._app)(scope, receive, send)


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def cookie_name(request: Request) -> str:
    """Return a cookie name with the port in it, so that two services on a host keep apart."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"shiftproof_{port}" if port.isascii() and port.isdecimal() else "shiftproof"


def signed_part(path: str, query: str) -> str:
    return f"{quote(path)}?{query}"


def document(openapi: dict[str, Any]) -> None:
    openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in openapi["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in HEALTH else [{"token": []}]


def _is_public(scope: Scope) -> bool:
    """Return whether the path is a health check or a static file, which needs no token."""
    static = scope["method"] in ("GET", "HEAD") and scope["path"].startswith(f"{STATIC}/")
    return static or scope["path"] in HEALTH


def _take_signature(scope: Scope) -> None:
    """Move it out of the query, where a route would refuse it as an unknown parameter."""
    if found := _SIGNED.fullmatch(scope["query_string"]):
        scope["query_string"] = found[1] or b""
        scope.setdefault("state", {})["signature"] = found[2].decode()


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
    dry_run = path == "/experiments" and bool(_DRY_RUN.fullmatch(request.scope["query_string"]))
    return request.method in ("GET", "HEAD") or dry_run or path in (SESSION, SIGNING)


def _unknown(detail: str) -> Response:
    return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None


def _host_name(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
