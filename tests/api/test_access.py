import logging
import re

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from shiftproof.api.app import create_app
from shiftproof.api.auth import Access
from shiftproof.store.access import tokens
from shiftproof.store.db import tables
from support.needs import one_database
from support.samples import quick_spec


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def every_request(api):
    paths = api.get("/openapi.json").json()["paths"]
    listed = [(method, re.sub(r"\{\w+\}", "x", path)) for path in paths for method in paths[path]]
    unlisted = ("/", "/docs", "/openapi.json", "/nowhere", "/healthz/", "/healthz/%2e%2e/results")
    return listed + [("get", path) for path in unlisted] + [("options", "/results")]


def test_every_route_but_health_refuses_a_missing_wrong_or_revoked_token(api, database):
    requests = every_request(api)
    good, revoked = (tokens.create(database, name, may_write=True) for name in ("good", "old"))
    assert api.get("/results", headers=bearer(revoked)).status_code == 200
    tokens.revoke(database, "old")
    refused = [{}, bearer(good[:-1]), bearer(revoked), bearer(""), {"Authorization": good}]
    for method, path in requests:
        for headers in refused:
            answer = api.request(method, path, headers=headers)
            if path in ("/healthz", "/readyz"):
                assert answer.status_code == 200
            else:
                assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert api.request(method, path, headers=bearer(good)).status_code not in (401, 403)


@one_database
def test_a_read_only_token_changes_nothing(api, database):
    changing = [(method, path) for method, path in every_request(api) if method != "get"]
    reader = bearer(tokens.create(database, "reader", may_write=False))
    assert {api.request(*each, headers=reader).status_code for each in changing} == {403}
    posts = {
        query: api.post(f"/experiments?{query}", json=quick_spec(), headers=reader).status_code
        for query in ("dry_run=true", "dry_run=true&dry_run=false")
    }
    assert list(posts.values()) == [200, 403]
    assert api.get("/experiments", headers=reader).json()["items"] == []


@one_database
def test_revoking_the_last_token_does_not_open_the_service(settings, database):
    token = tokens.create(database, "only", may_write=True)
    with database.read() as connection:
        assert token[8:] not in str(connection.execute(select(tables.tokens)).all())
    tokens.revoke(database, "only")
    with TestClient(create_app(settings), "http://localhost") as restarted:
        assert restarted.get("/results").status_code == 401


@one_database
def test_an_exposed_service_is_closed_until_its_first_token(settings, database):
    with TestClient(create_app(settings, Access.TOKENS_ONLY), "http://lab.example") as api:
        assert "shiftproof token create" in api.get("/results").json()["detail"]
        token = tokens.create(database, "first", may_write=True)
        assert api.get("/results", headers=bearer(token)).status_code == 200


@one_database
def test_with_no_token_a_foreign_page_can_neither_post_nor_read(settings, database):
    foreign = [
        *({"Host": name} for name in ("evil.example", "localhost.evil.example:8000", "[", "")),
        {"Host": "127.0.0.1.evil.example", "Origin": "http://127.0.0.1.evil.example"},
        *({"Origin": name} for name in ("https://evil.example", "null", "http://localhost:9")),
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ]
    own = [
        *(
            {"Host": name}
            for name in ("127.0.0.1:8000", "[::1]:8000", "LOCALHOST", "lab.example:81")
        ),
        {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"},
    ]
    allowing = settings.model_copy(update={"allowed_hosts": "other, lab.example"})
    with TestClient(create_app(allowing), "http://localhost") as api:
        for headers in foreign:
            assert api.get("/results", headers=headers).status_code == 403, headers
            assert api.post("/experiments", json=quick_spec(), headers=headers).status_code == 403
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        for headers in (*own, link):
            assert api.get("/experiments", headers=headers).json()["items"] == []
        assert api.post("/experiments/x/cancel", headers=link).status_code == 403


@one_database
def test_with_no_token_a_proxy_does_not_open_loopback(settings, database):
    allowing = settings.model_copy(update={"allowed_hosts": "lab.example"})
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    with TestClient(create_app(allowing), "http://127.0.0.1") as api:
        assert "through a proxy" in api.get("/results", headers=proxied).json()["detail"]
        assert api.get("/results", headers=proxied | {"Host": "lab.example"}).status_code == 200
        token = tokens.create(database, "ada", may_write=True)
        assert api.get("/results", headers=proxied | bearer(token)).status_code == 200


@one_database
@pytest.mark.parametrize(
    "changes",
    [
        {"dataset": "/etc"},
        {"held_out": "../30"},
        {"backbone": "timm:hf-hub:someone/model"},
        {"backbone": "timm:local-dir:/tmp/model"},
        {"backbone": "timm:resnet18./tmp/x"},
        {"backbone": "resnet18", "train": {"weights": "/tmp/weights.pt"}},
        {"backbone": "timm:resnet18", "train": {"weights": "http://localhost/weights.pt"}},
    ],
)
def test_no_request_names_a_path_or_an_address(api, changes):
    assert api.post("/experiments", json=quick_spec(**changes)).status_code == 422


@one_database
def test_the_log_names_the_holder_and_never_the_token(api, database, caplog):
    token = tokens.create(database, "ada", may_write=True)
    with caplog.at_level(logging.DEBUG, "shiftproof"):
        api.post("/experiments", json=quick_spec(), headers=bearer(token))
        api.get(f"/experiments/{token}?token={token}", headers=bearer(token))
    ours = [each.getMessage() for each in caplog.records if each.name.startswith("shiftproof")]
    assert ours == ["POST /experiments 202 by ada", "GET /experiments/{experiment_id} 422 by ada"]
