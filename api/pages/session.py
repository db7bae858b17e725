"""Sign a browser in and out. The guard has judged the request before these are reached."""

from urllib.parse import unquote

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from shiftproof.api.auth import SESSION, SIGNING, bearer_token, cookie_name, signed_part
from shiftproof.api.dependencies import Shared
from shiftproof.store.access import sessions

router = APIRouter()

_UNCACHED = {"Cache-Control": "no-store"}


@router.post(SESSION)
def sign_in(request: Request, services: Shared) -> Response:
    """Exchange a token for a cookie and a key."""
    # An open service has judged nothing, and needs no session.
    if not (hasattr(request.state, "token_name") and (token := bearer_token(request))):
        return JSONResponse({"key": None}, headers=_UNCACHED)
    made = sessions.begin(services.database, token)
    answer = JSONResponse({"key": made.key}, headers=_UNCACHED)
    # Behind a proxy, only the browser knows that it speaks HTTPS.
    secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
    name = cookie_name(request)
    answer.set_cookie(name, made.cookie, secure=secure, httponly=True, samesite="strict")
    return answer


@router.post(SIGNING)
async def sign(address: str, request: Request) -> Response:
    """Sign an address that the browser must ask for with no header: a link's or an image's."""
    if not hasattr(request.state, "session"):
        raise HTTPException(409, "Only a browser that has signed in needs a signature.")
    path, _, query = address.partition("?")
    signature = request.state.session.sign(signed_part(unquote(path), query))
    return JSONResponse({"signature": signature}, headers=_UNCACHED)


@router.delete(SESSION)
def sign_out(request: Request, services: Shared) -> Response:
    name = cookie_name(request)
    if hasattr(request.state, "session"):
        sessions.end(services.database, request.cookies[name])
    answer = Response(status_code=204)
    answer.delete_cookie(name, httponly=True, samesite="strict")
    return answer
