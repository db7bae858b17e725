"""`worker --until-idle`, as real processes on Postgres with no broker."""

import os
import signal
import sys
import threading
from contextlib import closing

import pytest

from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import migrate
from shiftproof.store.experiments import queries as experiments
from shiftproof.store.experiments.submission import draft
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.worker.supervisor import idle
from shiftproof.worker.supervisor.local_datasets import LocalDatasets
from shiftproof.worker.supervisor.slots import Device, Host, Slot
from support.processes import descendants, eventually, free_port
from support.samples import folder_spec, planned, quick_spec
from support.servers import create_database, postgres_server
from support.uploads import BINARY, DESCRIBED, weights

on_postgres = pytest.mark.parametrize("settings", ["postgres"], indirect=True)
SMALL = {"train": {"steps": 5, "image_size": 12}, "evaluate": {"attacks": []}}
IMPATIENT = """
from shiftproof.cli.main import main
from shiftproof.worker.supervisor import idle
idle.LINGER_SECONDS, idle.PATIENCE_SECONDS = {}, {}
main()
"""


def start(commands, database_url, linger=1, patience=600, **options):
    return commands.start(
        *("-c", IMPATIENT.format(linger, patience), "worker", "--until-idle"),
        program=sys.executable,
        SHIFTPROOF_DATABASE_URL=database_url,
        SHIFTPROOF_BROKER_URL=f"redis://127.0.0.1:{free_port()}/0",
        SHIFTPROOF_LEASE_SECONDS="4",
        **options,
    )


def submit(database, spec):
    return draft(planned(spec)).store(database)


def test_it_leaves_what_a_live_worker_will_do_and_stays_for_a_dead_ones_run(
    settings, database, monkeypatch
):
    (holdings := LocalDatasets(settings.data)).refresh()
    host, clock = Host(settings, database, holdings, threading.Event()), [0.0]
    for module in ("idle", "slots"):
        monkeypatch.setattr(f"shiftproof.worker.supervisor.{module}.monotonic", lambda: clock[0])
    watch = idle.IdleWatch(host, [Slot(host, Device("cpu", None), 0)])

    def leaves_at(second, renewing=None):
        clock[0] = second
        if renewing:
            runs.renew(database, renewing, 60 + second)
        return watch.look() is not None

    submit(database, folder_spec())
    lacked = claim_next(database, 60)
    assert leaves_at(1), "it could not take that run over"
    runs.fail(database, lacked, "gone")

    submit(database, quick_spec())
    assert not leaves_at(2), "a run is ready"
    claim = claim_next(database, 60)
    assert not leaves_at(3), "its worker may be dead"
    assert leaves_at(4, renewing=claim)

    submit(database, quick_spec())
    assert not leaves_at(5, renewing=claim), "a twin may soon be free"
    assert leaves_at(idle.LINGER_SECONDS + 1, renewing=claim)
    assert not leaves_at(idle.LINGER_SECONDS + 10), "the renewals have stopped"
    with monkeypatch.context() as busy:
        busy.setattr(Slot, "idle_seconds", 0)
        assert not leaves_at(1000, renewing=claim)
    assert not leaves_at(2000), "that renewal may have been its last, long ago"


@pytest.mark.slow
@on_postgres
def test_two_workers_finish_a_search_its_twin_and_a_dead_workers_run(
    api, settings, database, commands
):
    orphan = submit(database, quick_spec(seed=7, **SMALL))
    claim_next(database, 4)
    search = quick_spec(algorithm="at", search={"draws": 2}, **SMALL)
    finishing = [orphan, submit(database, search), submit(database, search)]
    lacked = submit(database, folder_spec())
    with (commands.folder / "log").open("w+") as output:
        workers = [start(commands, settings.database_url, stderr=output) for _ in range(2)]
        assert [worker.wait(240) for worker in workers] == [0, 0]
        output.seek(0)
        assert "Runs on vlcs stay queued" in output.read()
    assert {experiments.get(database, each).status for each in finishing} == {"succeeded"}
    assert experiments.get(database, lacked).status == "queued"
    assert api.get("/workers").json()["items"] == []


@pytest.mark.slow
@on_postgres
def test_an_upload_whose_check_is_stopped_is_checked_by_the_next_worker(api, settings, commands):
    posted = api.post("/models", content=weights(), params=DESCRIBED, headers=BINARY)
    worker = start(commands, settings.database_url)
    checking = eventually(
        lambda: [each for each in descendants(worker) if "upload_check" in str(each.cmdline())]
    )
    checking[0].terminate()
    eventually(lambda: not checking[0].is_running())
    worker.terminate()
    assert worker.wait(60) == os.EX_TEMPFAIL
    assert api.get(posted.headers["Location"]).json()["status"] == "checking"
    assert start(commands, settings.database_url).wait(240) == 0
    assert api.get(posted.headers["Location"]).json()["status"] == "ready"


@pytest.mark.slow
def test_an_outage_of_the_database_is_never_taken_for_an_empty_queue(commands):
    log = commands.folder / "log"
    with postgres_server() as server, log.open("w") as output:
        url = create_database(server.port, "lab")
        with closing(Database(url)) as database:
            migrate(database)
            experiment_id = submit(database, quick_spec(**SMALL))
            claim = claim_next(database, 3600)
            impatient = start(commands, url, patience=1, stderr=output)
            patient = start(commands, url, stderr=output)
            eventually(lambda: log.read_text().count("waiting for runs") == 2)
            server.stop(abruptly=True)
            assert start(commands, url).wait(120) == os.EX_TEMPFAIL
            assert impatient.wait(120) == os.EX_TEMPFAIL
            server.start()
            runs.renew(database, claim, 0)
            assert patient.wait(240) == 0
            assert experiments.get(database, experiment_id).status == "succeeded"


@pytest.mark.slow
@on_postgres
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_lasting_worker_stops_on_a_signal_to_every_process_as_it_starts(
    settings, database, commands, number
):
    experiment_id = submit(database, quick_spec())
    worker = commands.start("worker", SHIFTPROOF_DATABASE_URL=settings.database_url)
    for child in eventually(lambda: descendants(worker)):
        child.send_signal(number)
    worker.send_signal(number)
    assert worker.wait(60) == 0
    assert experiments.get(database, experiment_id).status == "queued"
