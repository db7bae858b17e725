"""`shiftproof experiments`, and what `run` says of other work."""

import json
import subprocess
from functools import partial

import pytest

from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from support.needs import one_database
from support.processes import eventually
from support.samples import ENDLESS, quick_spec
from support.services import run_command


@pytest.fixture
def command(capsys, settings, database):
    return partial(run_command, capsys, settings, "experiments")


def test_work_is_listed_shown_retried_cancelled_and_deleted(api, database, command):
    assert "There is none" in command("list")[1]
    posted = api.post("/experiments", json=quick_spec(seed=[0, 1, 2], name="[red]mine")).json()[
        "id"
    ]
    runs.fail(database, claim_next(database, 60), "it broke\x1b[2J")
    runs.note(database, claim_next(database, 60), stage="training", progress=0.5)

    (line,) = (each for each in command("list")[1].splitlines() if posted in each)
    assert all(part in line for part in ("running", "1 queued, 1 running, 1 failed", "[red]mine"))
    shown = command("show", posted)[1]
    assert all(part in shown for part in ("seed 1: training (50 %)", "it broke?[2J", "50 % done"))
    assert len(json.loads(command("show", posted, "--json")[1])["runs"]) == 3

    said = command("retry", posted)[1]
    assert all(part in said for part in ("Queued 1 failed run", "worker --until-idle"))
    assert "Cancelled 3 runs" in command("cancel", posted)[1]
    assert "Nothing was cancelled" in command("cancel", posted)[1]
    assert "post the spec again" in command("retry", posted)[1]
    assert json.loads(command("list", "--unfinished", "--json")[1]) == []

    status, said = command("delete", posted)
    assert (status, "--yes" in said) == (2, True)
    assert api.get(f"/experiments/{posted}").status_code == 200
    assert command("delete", posted, "--yes")[0] == 0
    assert api.get(f"/experiments/{posted}").status_code == 404


@one_database
@pytest.mark.parametrize("verb", ["show", "cancel", "retry", "delete"])
@pytest.mark.parametrize("given", ["none", "a/b", "", ".."])
def test_an_unknown_id_names_the_command_that_lists_them(command, verb, given):
    status, said = command(verb, given)
    assert status in (1, 2)
    assert "`shiftproof experiments list`" in said


@one_database
def test_a_long_list_says_that_there_is_more(api, command):
    posted = [api.post("/experiments", json=quick_spec()).json()["id"] for _ in range(3)]
    said = command("list", "--limit", 2)[1]
    assert [each in said for each in (*posted, "--limit")] == [False, True, True, True]


@pytest.mark.slow
def test_a_run_names_the_work_of_a_killed_one_which_can_then_be_cancelled(commands, tmp_path):
    def unfinished():
        return json.loads(commands.run("experiments", "list", "--unfinished", "--json").stdout)

    (tmp_path / "endless.json").write_text(json.dumps(quick_spec(train=ENDLESS, priority=1)))
    (tmp_path / "quick.json").write_text(json.dumps(quick_spec()))
    killed = commands.start("run", "endless.json")
    (left,) = eventually(unfinished)
    killed.kill()
    second = commands.start("run", "quick.json", stderr=subprocess.PIPE)
    with second.stderr as said:
        notice = next(line for line in said if b"takes turns" in line).decode()
        assert all(part in notice for part in (left["id"], "shiftproof experiments cancel"))
        assert commands.run("experiments", "cancel", left["id"]).returncode == 0
        said.read()
    assert second.wait() == 0
    assert unfinished() == []


@one_database
def test_a_detached_run_is_only_queued(api, capsys, settings, tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps(quick_spec()))
    assert run_command(capsys, settings, "run", spec, "--detach", "--dry-run")[0] == 2
    status, said = run_command(capsys, settings, "run", spec, "--detach")
    (queued,) = api.get("/experiments").json()["items"]
    assert (status, said.splitlines()[0], queued["status"]) == (0, queued["id"], "queued")
    assert "worker --until-idle" in said
