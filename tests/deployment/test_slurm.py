"""examples/worker.sbatch under bash, with SLURM's variables and signals and a stand-in scontrol."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import select

from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.settings import Settings
from support.processes import ROOT, SHIFTPROOF, alive, descendants, eventually, free_port
from support.samples import folder_spec, quick_spec, write_folders
from support.services import service
from support.working import work

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("settings", ["postgres"], indirect=True)]
REQUEUED = "requeue Incomplete 40_2"


class Array:
    """Job 40. As under a cgroup, each task sees its own card alone, as number 0."""

    def __init__(self, commands, settings):
        self._commands = commands
        self._calls = commands.folder / "scontrol.log"
        self._calls.touch()
        (programs := commands.folder / "bin").mkdir()
        for name, script in {
            "scontrol": f'echo "$@" >> {self._calls}',
            "nvidia-smi": 'echo "GPU 0: NVIDIA H100 (UUID: GPU-$SLURM_ARRAY_TASK_ID)"',
        }.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        path = [str(programs), str(Path(SHIFTPROOF).parent), os.environ["PATH"]]
        commands.environment |= {
            "PATH": os.pathsep.join(path),
            "CUDA_VISIBLE_DEVICES": "0",
            "SLURM_JOB_ID": "40",
            "SLURM_ARRAY_JOB_ID": "40",
            "SHIFTPROOF_DATABASE_URL": settings.database_url,
            "SHIFTPROOF_DEVICE": "auto",
        }

    def start(self, task=2, **variables):
        script = ROOT / "examples/worker.sbatch"
        variables["SLURM_ARRAY_TASK_ID"] = str(task)
        return self._commands.start(script, program="bash", **variables)

    @property
    def calls(self):
        return self._calls.read_text().splitlines()


@pytest.fixture
def array(commands, settings, database):
    yield Array(commands, settings)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "--until-idle" in process.cmdline():
                process.kill()


def signal_all(task, number):
    """The youngest first, which is the worst order."""
    for process in [*reversed(descendants(task)), task]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def figures(api):
    rows = api.get("/results", params={"limit": 1000}).json()["items"]
    own = ("id", "experiment_id", "run_id", "created_at")
    return [{name: value for name, value in row.items() if name not in own} for row in rows]


def weights(settings, database):
    with database.read() as connection:
        (name,) = connection.scalars(select(tables.models.c.artifact))
    return Artifacts(settings.artifacts_url).get(name)


def test_a_warning_hands_the_run_back_and_the_requeued_task_ends_with_the_same_rows(
    array, api, settings, database, tmp_path, migrated_sqlite
):
    write_folders(settings.data)
    spec = folder_spec(train={"steps": 900, "checkpoint_every": 900, "batch_size": 4})
    path = f"/runs/{api.post('/experiments', json=spec).json()['runs'][0]['id']}"

    def saved():
        with database.read() as connection:
            return connection.scalar(select(tables.checkpoints.c.artifact))

    warnings = [
        lambda task: task.send_signal(signal.SIGUSR1),
        lambda task: signal_all(task, signal.SIGUSR1),
        lambda task: signal_all(task, signal.SIGTERM),
    ]
    for attempt, warn in enumerate(warnings, 1):
        before = api.get(path).json()["progress"]
        task = array.start(SLURM_RESTART_COUNT="50")
        eventually(lambda before=before: api.get(path).json()["progress"] > before + 0.01)
        family = descendants(task)
        warn(task)
        assert task.wait(120) == os.EX_TEMPFAIL
        assert (api.get(path).json()["status"], array.calls) == ("queued", [REQUEUED] * attempt)
        assert f"_{attempt}-" in saved()
        eventually(lambda family=family: not alive(family))
    assert (array.start().wait(240), array.calls) == (0, [REQUEUED] * 3)
    tries = api.get(path).json()["attempts"]
    assert [each["outcome"] for each in tries] == ["handed_back"] * 3 + ["succeeded"]
    assert "Resuming at step" in api.get(f"{path}/log").text

    other = Settings(home=tmp_path / "other", data=settings.data)
    with service(other, migrated_sqlite) as alone:
        alone.api.post("/experiments", json=spec)
        work(other, alone.database)
        assert figures(alone.api) == figures(api) != []
        assert weights(other, alone.database) == weights(settings, database)


def test_tasks_on_one_node_and_one_home_each_keep_to_their_own_card(array, api):
    spec = quick_spec(seed=[0, 1, 2], train={"steps": 5, "image_size": 12})
    posted = api.post("/experiments", json=spec).headers["Location"]
    tasks, places = [array.start(task) for task in (1, 2)], set()

    def note_places():
        places.update(each["place"] for each in api.get("/workers").json()["items"])
        return all(task.poll() is not None for task in tasks)

    eventually(note_places)
    assert ([task.returncode for task in tasks], array.calls) == ([0, 0], [])
    assert (places, api.get(posted).json()["status"]) == ({"GPU-1", "GPU-2"}, "succeeded")


def test_a_task_comes_back_after_an_early_warning_a_kill_or_an_outage_but_not_for_ever(array, api):
    posted = api.post("/experiments", json=quick_spec()).headers["Location"]
    task = array.start()
    eventually(lambda: descendants(task))
    task.send_signal(signal.SIGUSR1)
    assert task.wait(60) != 0
    task = array.start()
    eventually(lambda: descendants(task))[0].kill()
    assert task.wait(60) == 128 + signal.SIGKILL
    away = {"SHIFTPROOF_DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/db"}
    assert array.start(**away).wait(60) == os.EX_TEMPFAIL
    assert array.calls == [REQUEUED] * 3

    assert array.start(**away, SLURM_RESTART_COUNT="20").wait(60) == os.EX_TEMPFAIL
    assert array.start(SHIFTPROOF_DATABASE_URL="").wait(60) == 1
    assert array.start(SHIFTPROOF_LEASE_SECONDS="soon").wait(60) == 1
    assert array.calls == [REQUEUED] * 3
    assert api.get(posted).json()["runs"][0]["attempt"] == 0
