"""Post work to a real service, break its parts at random, and compare with a quiet one.

`make chaos` runs it at full size. The seed fixes the faults' order, but not where they land.
"""

import argparse
import json
import os
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("OMP_NUM_THREADS", "1")

import psutil
from sqlalchemy import select

from shiftproof.store.artifacts import references
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.db.migration import migrate
from shiftproof.store.models import uploaded_models
from shiftproof.store.queue.runs import FULL_DISK
from shiftproof.store.settings import Settings
from shiftproof.worker.pipeline.upload_check import inspect
from support import chaos_work
from support.chaos_lab import PROCESS_FAULTS, SERVER_FAULTS, Lab
from support.chaos_work import contents
from support.processes import eventually
from support.services import service
from support.working import work


def wreak(folder, faults, seed, embedded=False):
    """Each fault strikes while a run is running, and is followed by one more experiment."""
    with ExitStack() as stack:
        lab = Lab(stack, folder, embedded, seed)
        kinds = PROCESS_FAULTS + (() if embedded else SERVER_FAULTS)
        order = [kinds[number % len(kinds)] for number in range(faults)]
        lab.random.shuffle(order)
        posted = []

        def post():
            posted.append(chaos_work.post(lab.ask, partial(eventually, seconds=600), len(posted)))

        def retry_failed():
            """As the error of a run that met a full disk says. No other run may fail."""
            failed = select(tables.runs).filter_by(status="failed", parent_id=None)
            with lab.database.read() as connection:
                found = connection.execute(failed).all()
            for run in found:
                assert FULL_DISK in run.error, run.error
                lab.ask("POST", f"/experiments/{run.experiment_id}/retry")

        def ended():
            retry_failed()
            return set(lab.statuses()) == {"succeeded"}

        def ripe():
            retry_failed()
            statuses = lab.statuses()
            if not statuses["queued"] + statuses["running"]:
                post()
            return statuses["running"] and statuses["queued"] <= 4

        post()
        for fault in order:
            eventually(ripe, 600)
            time.sleep(lab.random.uniform(0, 0.3))
            with suppress(psutil.NoSuchProcess):
                getattr(lab, fault)()
            post()
        eventually(ended, 600)
        for thaw in lab.thaws:  # and give whoever wakes up the time to write
            thaw.join()
        time.sleep(2)

        listed = lab.ask("GET", "/experiments", params={"limit": 1000, "runs": False})["items"]
        assert [each["id"] for each in reversed(listed)] == posted
        statuses = lab.statuses()
        assert set(statuses) == {"succeeded"}, listed
        stored = contents(lab.database, lab.settings)
        assert not references.lost(
            lab.database, Artifacts(lab.settings.artifacts_url), checksums=True
        )
        backups = [each.result() for each in lab.backups]
        assert all(each["rows"] <= stored["rows"] for each in backups if each)
        assert lab.restored(len(backups)) == stored
        lab.commands.stop_all()
        assert stored == undisturbed(folder / "quiet", len(posted))
        with lab.database.read() as connection:
            attempts = connection.execute(select(tables.attempts)).all()
    endings = Counter(each.outcome for each in attempts)
    assert None not in endings
    stages = [stage for each in attempts for stage in (each.provenance or {}).get("stages", ())]
    return {
        "faults": dict(Counter(order)),
        "runs": sum(sum(each["counts"].values()) for each in listed),
        "runs_and_draws": statuses["succeeded"],
        "result_rows": stored["rows"].total(),
        "audits": sum(bool(each["spec"].get("model")) for each in listed),
        "backups_restored": sum(map(bool, backups)),
        "attempts": dict(endings),
        "causes": dict(Counter(_general(each.cause) for each in attempts if each.cause)),
        "resumed_from_checkpoints": sum(stage["resumed"] is not None for stage in stages),
    }


def _general(cause):
    return "a full disk" if FULL_DISK in cause else cause


def undisturbed(home, count):
    settings = Settings(home=home)
    with service(settings) as (api, _, database):

        def ask(method, path, **options):
            return api.request(method, path, **options).raise_for_status().json()

        def after_checks(check):
            while model_id := uploaded_models.claim(database, 60):
                inspect(settings, database, Artifacts(settings.artifacts_url), model_id)
            return check()

        migrate(database)
        for number in range(count):
            chaos_work.post(ask, after_checks, number)
            work(settings, database)
        return contents(database, settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--embedded", action="store_true", help="SQLite, and no server")
    for name in [name for name in os.environ if name.startswith("SHIFTPROOF_")]:
        del os.environ[name]
    with TemporaryDirectory() as scratch:
        print(json.dumps(wreak(Path(scratch), **vars(parser.parse_args())), indent=1))
