"""Sign a browser in and out. The guard has judged the token before these are reached."""

from fastapi import APIRouter, Request, Response

from shiftproof.api.access import SESSION, bearer_token, cookie_name

router = APIRouter()


@router.get(SESSION)
async def check() -> Response:
    return Response(status_code=204, headers={"Cache-Control": "no-store"})


@router.post(SESSION)
async def sign_in(request: Request) -> Response:
    answer = Response(status_code=204)
    # An open service has judged nothing, and needs no cookie.
    if hasattr(request.state, "token_name") and (token := bearer_token(request)):
        # Behind a proxy, only the browser knows that it speaks HTTPS.
        secure = request.headers.get("origin", request.scope["scheme"]).startswith("https")
        name = cookie_name(request)
        answer.set_cookie(name, token, secure=secure, httponly=True, samesite="strict")
    return answer


@router.delete(SESSION)
async def sign_out(request: Request) -> Response:
    answer = Response(status_code=204)
    answer.delete_cookie(cookie_name(request), httponly=True, samesite="strict")
    return answer
