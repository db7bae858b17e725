"""What every answer needs on its way to a browser."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftproof.api.auth import STATIC, cookie_name
from shiftproof.api.error_handlers import MEDIA_TYPE, Problem
from shiftproof.api.pages.rendering import lone_page

_RETRY_SECONDS = 5


class ForBrowsers:
    """Middleware that adds browser headers, and shows a person an error as a page."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, held = Request(scope), False

        async def adapt(message: Message) -> None:
            nonlocal held
            if message["type"] == "http.response.start":
                _protect(MutableHeaders(scope=message), scope["path"])
                is_problem = Headers(scope=message).get("content-type") == MEDIA_TYPE
                held = is_problem and _opens_a_page(request)
            if not held:
                await send(message)
            elif message["type"] == "http.response.body":
                found = Problem.model_validate_json(message["body"])
                await _explained(found, request)(scope, receive, send)

        return await self._app(scope, receive, adapt)


def _protect(headers: MutableHeaders, path: str) -> None:
    # Over plain HTTP a browser does not say which site embeds an answer, but it obeys this.
    headers.setdefault("Cross-Origin-Resource-Policy", "same-origin")
    headers.setdefault("X-Content-Type-Options", "nosniff")
    headers.setdefault("X-Frame-Options", "DENY")
    # Unlike a header's token, a cookie does not keep a proxy from caching.
    headers.setdefault(
        "Cache-Control", "private, no-cache" if path.startswith(STATIC) else "private"
    )


def _opens_a_page(request: Request) -> bool:
    path, headers = request.scope["path"], request.headers
    is_page = path in ("/", "/docs") or path.startswith("/ui/")
    # Of the marks of a navigation, only this one is sent over plain HTTP too.
    navigates = "upgrade-insecure-requests" in headers
    wants_html = request.method == "GET" and "text/html" in headers.get("accept", "")
    return wants_html and (is_page or navigates)


def _explained(found: Problem, request: Request) -> Response:
    if found.status == 401:
        ended = hasattr(request.state, "session_ended")
        refused = hasattr(request.state, "signature_refused")
        cookieless = cookie_name(request) not in request.cookies
        answer = lone_page("sign-in.html", 401, ended=ended, refused=refused, cookieless=cookieless)
        answer.headers["WWW-Authenticate"] = "Bearer"
        return answer
    answer = lone_page("problem.html", found.status, problem=found)
    if found.status == 503:
        answer.headers["Refresh"] = str(_RETRY_SECONDS)
    return answer
