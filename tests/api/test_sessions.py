"""The cookie by which a browser shows its token."""

import re

import pytest
from fastapi.testclient import TestClient

from shiftproof.api.app import create_app
from shiftproof.store import tokens
from shiftproof.store.settings import Settings
from support.needs import one_database
from support.processes import free_port
from support.samples import quick_spec

AS_A_BROWSER = {"Accept": "text/html,*/*;q=0.8", "Upgrade-Insecure-Requests": "1"}
PATHS = ("/", "/docs", "/ui/new", "/ui/static/page.js", "/ui/session", "/ui/none", "/results")


def sign_in(api, token, **headers):
    return api.post("/ui/session", headers={"Authorization": f"Bearer {token}", **headers})


@one_database
def test_only_a_valid_cookie_opens_anything(api, database):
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
    assert [api.get(path).status_code for path in PATHS] == [200, 200, 200, 200, 204, 404, 200]
    assert api.get("/results", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert api.delete("/ui/session").status_code == 204
    assert api.get("/").status_code == 401
    behind_tls = sign_in(api, token, Origin="https://lab:8443", Host="lab:8443")
    assert re.fullmatch("shiftproof_8443=.*; Secure", behind_tls.headers["set-cookie"])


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
    assert sign_in(api, tokens.create(database, "a", may_write=False)).status_code == 204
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
