"""`token`, `clean`, `doctor`, and where the API agrees to listen."""

import json
import socket

import pytest

from shiftproof.api.auth import Access
from shiftproof.cli import doctor_checks
from shiftproof.cli.commands.services import choose_access, listen
from shiftproof.cli.main import main
from shiftproof.core.errors import InputError
from shiftproof.store.access import tokens
from shiftproof.store.artifacts.storage import Artifacts
from support.needs import one_database
from support.processes import free_port
from support.samples import quick_spec


@pytest.fixture
def command(settings, monkeypatch, capsys):
    """The exit status, standard output and standard error, within this process."""
    monkeypatch.setenv("SHIFTPROOF_HOME", str(settings.home))

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["shiftproof", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@one_database
def test_a_token_is_made_listed_and_revoked(command, api, monkeypatch):
    status, printed, _ = command("token", "create", "ci bot", "--read-only")
    headers = {"Authorization": f"Bearer {printed.strip()}"}
    assert (status, api.get("/results", headers=headers).status_code) == (0, 200)
    assert command("token", "create", "ci bot")[0] == command("token", "create", "a\nb")[0] == 2
    listed = command("token", "list")[1]
    assert "read-only" in listed
    assert printed.strip() not in listed
    assert command("data", "list")[0] == 0, "a command on the embedded state needs no token"
    assert [command("token", "revoke", "ci bot")[0] for _ in range(2)] == [0, 2]
    assert api.get("/results", headers=headers).status_code == 401
    monkeypatch.setenv("SHIFTPROOF_URL", f"http://127.0.0.1:{free_port()}")
    assert "service's host" in command("token", "create", "remote")[2]


@one_database
def test_listening_beyond_loopback_takes_a_token_or_plain_words(settings, database):
    def access(host, require_token=False, allow_anonymous=False):
        with socket.socket() as bound:  # it never listens
            bound.bind((host, 0))
            return choose_access(settings, bound, require_token, allow_anonymous)

    with pytest.raises(InputError, match=r"token create.*--allow-anonymous"):
        access("0.0.0.0")
    assert access("127.0.0.1") == access("0.0.0.0", allow_anonymous=True) == Access.OPEN_AT_FIRST
    assert access("0.0.0.0", require_token=True) == Access.TOKENS_ONLY
    tokens.create(database, "ada", may_write=True)
    assert access("0.0.0.0") == access("0.0.0.0", allow_anonymous=True) == Access.TOKENS_ONLY
    settings = settings.model_copy(
        update={"database_url": f"postgresql://127.0.0.1:{free_port()}/db"}
    )
    assert access("0.0.0.0") == Access.TOKENS_ONLY


def test_answers_are_not_held_back_for_an_acknowledgement():
    with listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@one_database
def test_clean_lists_before_it_removes(command, settings):
    store = Artifacts(settings.artifacts_url)
    name = store.put("checkpoints/lost-", b"state")
    assert command("clean")[1] == ""
    assert command("clean", "--older-than=0", "--dry-run")[1] == f"{name}\n"
    assert store.get(name)
    assert "Removed 1 file" in command("clean", "--older-than=0")[2]
    assert store.get(name) is None
    assert command("clean", "--older-than=nan")[0] == 2


@pytest.mark.slow
@one_database
def test_doctor_names_what_is_wrong_and_no_secret(command, api, monkeypatch):
    def findings():
        status, printed, _ = command("doctor", "--json")
        assert "hunter22" not in printed
        return status, {each["check"]: each for each in json.loads(printed)}

    api.post("/experiments", json=quick_spec())
    status, found = findings()
    assert (status, found["device"]["status"]) == (0, "ok")
    assert "No running worker has rotated_digits" in found["queue"]["detail"]

    monkeypatch.setattr(doctor_checks, "find_spec", lambda _: None)
    monkeypatch.setenv(
        "SHIFTPROOF_DATABASE_URL", f"postgresql://me:hunter22@127.0.0.1:{free_port()}/db"
    )
    monkeypatch.setenv("SHIFTPROOF_BROKER_URL", f"redis://:hunter22@127.0.0.1:{free_port()}/0")
    monkeypatch.setenv("SHIFTPROOF_ARTIFACTS_URL", "/dev/null/artifacts")
    status, found = findings()
    failed = [name for name in found if found[name]["status"] == "failed"]
    assert (status, failed) == (1, ["database", "broker", "artifacts"])
