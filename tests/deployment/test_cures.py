"""Under Compose, a message names commands that work there."""

import ast
import re
import shlex

import httpx
import pytest

from support.processes import ROOT, free_port
from support.samples import folder_spec

PACKAGES = ("api", "cli", "client", "core", "reporting", "spec", "store", "worker")
OPERATORS = re.compile(r"shiftproof (data fetch|clean|doctor|migrate|restore|token)\b")
# These are said only with SQLite, outside Compose's own command, or by a client on another host.
NEVER_UNDER_COMPOSE = {"store/db/database.py", "cli/commands/services.py", "client/connection.py"}


def messages(node):
    """Its strings, but for docstrings and what `cure` chooses between."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or (isinstance(node, ast.Call) and ast.unparse(node.func) == "cure"):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from messages(child)


def test_no_message_names_an_operators_command_in_its_bare_form_alone():
    bare = {
        str(path.relative_to(ROOT))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if any(map(OPERATORS.search, messages(ast.parse(path.read_text()))))
    }
    assert bare == NEVER_UNDER_COMPOSE


@pytest.mark.slow
def test_following_each_cure_takes_a_new_service_to_its_first_dataset(commands):
    commands.environment["SHIFTPROOF_COMPOSE"] = "1"

    def in_the_api(message):
        (arguments,) = re.findall(r"`docker compose exec api shiftproof (.+?)`", message)
        return shlex.split(arguments)

    assert "`docker compose run --build --rm migrate`" in commands.run("api").stderr
    commands.run("migrate")
    commands.run("token", "create", "first")
    _, url = commands.serve("api")
    token = commands.run(*in_the_api(httpx.get(f"{url}/results").text)).stdout.strip()
    sign_in = httpx.get(f"{url}/ui/workers", headers={"Accept": "text/html"}).text
    assert "<code>docker compose exec api shiftproof token create NAME</code>" in sign_in

    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as api:
        assert "docker compose start worker" in api.get("/ui/workers").text
        refusal = api.post("/experiments", json=folder_spec()).json()["detail"]
    fetch = in_the_api(refusal)
    assert fetch == ["data", "fetch", "vlcs"]
    (commands.folder / "file").touch()
    unwritable = commands.run(*fetch, SHIFTPROOF_DATA=str(commands.folder / "file/data")).stderr
    assert in_the_api(unwritable) == fetch

    away = {"SHIFTPROOF_DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/db"}
    outage = commands.run("token", "list", **away).stderr
    assert "`docker compose logs postgres`" in outage
    assert "SHIFTPROOF_" not in refusal + unwritable + outage
