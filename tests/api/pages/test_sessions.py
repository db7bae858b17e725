"""A browser's session: its cookie, its key, and signed addresses."""

import re

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from shiftproof.api.app import create_app
from shiftproof.store.access import sessions, tokens
from shiftproof.store.settings import Settings
from support.needs import one_database
from support.processes import free_port
from support.samples import quick_spec

AS_A_BROWSER = {"Accept": "text/html,*/*;q=0.8", "Upgrade-Insecure-Requests": "1"}
PATHS = ("/", "/docs", "/ui/new", "/ui/none", "/results")


def sign_in(api, token, **headers):
    """As the pages' scripts do, the client sends the key from now on."""
    answer = api.post("/ui/session", headers={"Authorization": f"Bearer {token}", **headers})
    api.headers["X-Session-Key"] = answer.json().get("key") or ""
    return answer


def signed(api, address):
    signature = api.post("/ui/session/signature", params={"address": address}).json()["signature"]
    return f"{address}{'&' if '?' in address else '?'}signature={signature}"


@one_database
def test_only_a_valid_session_opens_anything(api, database):
    assert "set-cookie" not in sign_in(api, "unjudged").headers
    token, revoked = (tokens.create(database, name, may_write=True) for name in ("a", "b"))
    tokens.revoke(database, "b")
    for value in ("", "wrong", revoked):
        refused = sign_in(api, value)
        assert (refused.status_code, "set-cookie" in refused.headers) == (401, False)
        cookie = {"Cookie": f"shiftproof={value}"} if value else {}
        for path in PATHS:
            program = api.get(path, headers=cookie)
            person = api.get(path, headers=cookie | AS_A_BROWSER)
            assert program.json()["status"] == program.status_code == person.status_code == 401
            assert person.headers["WWW-Authenticate"] == "Bearer"
            assert "<h1>Sign in</h1>" in person.text
            assert set(re.findall(r'(?:src|href)="([^"]*)"', person.text)) == {"/", "data:,"}

    flags = sign_in(api, token).headers["set-cookie"].split("; ")[1:]
    assert sorted(flags) == ["HttpOnly", "Path=/", "SameSite=strict"]
    assert [api.get(path).status_code for path in PATHS] == [200, 200, 200, 404, 200]
    assert api.get("/results", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert api.delete("/ui/session").status_code == 204
    assert api.get("/").status_code == 401
    behind_tls = sign_in(api, token, Origin="https://lab:8443", Host="lab:8443")
    assert re.fullmatch("shiftproof_8443=.*; Secure", behind_tls.headers["set-cookie"])


def test_the_cookie_alone_opens_nothing_and_holds_no_token(api, database):
    paths = api.get("/openapi.json").json()["paths"]
    requests = [(method, re.sub(r"\{\w+\}", "x", path)) for path in paths for method in paths[path]]
    requests += [("get", path) for path in (*PATHS, "/ui/static", "/ui/static.js")]
    requests += [("post", "/ui/session"), ("delete", "/ui/session"), ("post", "/ui/static/page.js")]
    requests += [("post", "/ui/session/signature?address=/")]
    token = tokens.create(database, "a", may_write=True)
    other_key = sign_in(api, token).json()["key"]
    answer = sign_in(api, token)
    cookie, key = answer.cookies["shiftproof"], answer.json()["key"]
    assert token[4:] not in f"{answer.headers} {answer.text}"
    with database.read() as connection:
        stored = str(connection.execute(select(sessions.sessions)).all())
    assert not any(secret in stored for secret in (token, cookie, key))

    api.cookies.clear()
    del api.headers["X-Session-Key"]
    jar = {"Cookie": f"shiftproof={cookie}"}
    for method, path in requests:
        status = api.request(method, path, headers=jar).status_code
        assert status == (200 if path in ("/healthz", "/readyz") else 401), path
    for headers in (
        *(jar | {"X-Session-Key": each} for each in (cookie, other_key, token)),
        *({"Authorization": f"Bearer {each}"} for each in (cookie, key)),
        {"X-Session-Key": key},
        {"Cookie": f"shiftproof={token}"},
    ):
        assert api.get("/results", headers=headers).status_code == 401
    assert api.get("/results", headers=jar | {"X-Session-Key": key}).status_code == 200
    assert api.get("/ui/static/page.js").status_code == 200


@one_database
def test_a_signature_opens_one_address_to_one_session_for_a_while(api, database, monkeypatch):
    token = tokens.create(database, "a", may_write=True)
    sign_in(api, token)
    strangers = signed(api, "/results")
    sign_in(api, token)
    plain, filtered, posts = (
        signed(api, each) for each in ("/results", "/results?held_out=%2B9", "/experiments")
    )
    monkeypatch.setattr(sessions, "_SIGNATURE_SECONDS", -1)
    lapsed = signed(api, "/results")
    del api.headers["X-Session-Key"]

    assert [api.get(each).status_code for each in (plain, filtered, posts)] == [200] * 3
    for address in (
        *(strangers, lapsed, lapsed.replace("signature=", "signature=9")),
        *(plain.replace("/results", "/models"), filtered.replace("%2B9", "8")),
    ):
        assert api.get(address).status_code == 401, address
    assert api.post(posts, json=quick_spec()).status_code == 401
    # The page signs a lapsed address again, but must not go round on one that is refused.
    pages = [api.get(each, headers=AS_A_BROWSER).text for each in (lapsed, strangers)]
    assert [" data-refused" in each for each in pages] == [False, True]
    api.cookies.clear()
    assert api.get(plain).status_code == 401


@pytest.mark.parametrize("ending", ["signed out", "revoked", "expired"])
def test_a_session_that_has_ended_cannot_be_replayed(api, database, ending):
    cookie = sign_in(api, tokens.create(database, "a", may_write=True)).cookies["shiftproof"]
    address, jar = signed(api, "/results"), {"Cookie": f"shiftproof={cookie}"}
    assert api.get(address, headers=jar).status_code == 200
    if ending == "signed out":
        api.delete("/ui/session")
    elif ending == "revoked":
        tokens.revoke(database, "a")
    else:
        with database.write() as connection:
            connection.execute(update(sessions.sessions).values(expires=database.clock - 1))
    assert api.get(address, headers=jar).status_code == 401


@one_database
def test_a_cookie_does_not_serve_a_foreign_page(api, database):
    sign_in(api, tokens.create(database, "a", may_write=True))
    for foreign in (
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ):
        assert api.get("/results", headers=foreign).status_code == 403
        assert api.post("/experiments", json=quick_spec(), headers=foreign).status_code == 403
        assert api.delete("/ui/session", headers=foreign).status_code == 403
    link = api.get("/", headers={"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"})
    assert "No experiments yet" in link.text
    own = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    posted = api.post("/experiments", json=quick_spec(), headers=own)
    assert posted.status_code == 202
    assert posted.headers["Cross-Origin-Resource-Policy"] == "same-origin"


@one_database
def test_a_read_only_cookie_only_reads(api, database):
    path = api.post("/experiments", json=quick_spec()).headers["Location"]
    assert sign_in(api, tokens.create(database, "a", may_write=False)).status_code == 200
    assert api.get(signed(api, "/results")).status_code == 200
    assert api.post("/experiments?dry_run=true", json=quick_spec()).status_code == 200
    writes = (api.post("/experiments", json=quick_spec()), api.post(f"{path}/cancel"))
    assert {answer.status_code for answer in (*writes, api.delete(path))} == {403}
    assert api.delete("/ui/session").status_code == 204


@pytest.mark.parametrize("path", ["/", "/tables?format=latex"])
def test_without_its_database_a_page_says_so_and_tries_again(tmp_path, path):
    settings = Settings(home=tmp_path, database_url=f"postgresql://127.0.0.1:{free_port()}/db")
    with TestClient(create_app(settings), "http://localhost") as api:
        answer = api.get(path, headers=AS_A_BROWSER)
    assert (answer.status_code, answer.headers["Refresh"]) == (503, "5")
    assert "<h1>The service is away</h1>" in answer.text
