"""Templates, and the policy under which a browser runs them."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment
from markupsafe import Markup

from shiftproof.api.pages import formatting
from shiftproof.core.errors import operator_command, under_compose
from shiftproof.reporting.templating import templates_of

WITH_DATA_URLS = "data: 'self'"
_NOTHING_ELSE = (
    "default-src 'none'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)


@cache
def _templates() -> Environment:
    templates = templates_of("shiftproof.api")
    templates.filters |= formatting.FILTERS
    templates.globals |= {"operator_command": operator_command, "under_compose": under_compose}
    return templates


def page(
    request: Request, template: str, *, img_src: str = "'self'", **context: Any
) -> HTMLResponse:
    policy = f"{_NOTHING_ELSE}; script-src 'self'; style-src 'self'; img-src {img_src}"
    text = (
        _templates()
        .get_template(template)
        .render(
            token_name=getattr(request.state, "token_name", None),
            in_session=hasattr(request.state, "session"),
            read_only=getattr(request.state, "read_only", False),
            **context,
        )
    )
    return HTMLResponse(text, headers=_headers(policy))


def lone_page(template: str, status: int, **context: Any) -> HTMLResponse:
    """Render a page that needs no other file, so that it shows while the service fails."""
    style, script = _static("theme.css") + _static("lone.css"), _static("sign-in.js")
    inline = {"style": Markup(style), "script": Markup(script)}
    policy = f"{_NOTHING_ELSE}; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:"
    text = _templates().get_template(template).render(inline | context)
    return HTMLResponse(text, status, _headers(policy))


def _headers(policy: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
    }


@cache
def _static(name: str) -> str:
    return files("shiftproof.api").joinpath("static", name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
