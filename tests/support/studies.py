"""Run the two studies' whole grids on Postgres and Redis, with stand-ins for all that is costly.

`make studies` runs it. The images are made up, the networks are small, and a training has three
steps, so it shows what the service does with a study, and nothing about robustness.
"""

import argparse
import json
import os
import re
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

os.environ.setdefault("OMP_NUM_THREADS", "1")

import psutil
from sqlalchemy import select

from shiftproof.cli.spec_files import read_spec
from shiftproof.client import Client
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.store.db import tables
from shiftproof.store.db.database import Database
from support.layouts import write_files
from support.processes import ROOT, Commands, descendants, free_port
from support.samples import mnist_files, planned, write_folders
from support.servers import create_database, postgres_server, redis_server

STUDIES = ("alhamoud", "zou_liu")
_SMALL = {"resnet50": "small_cnn", "vit_base": "compact_cnn"}
# What a report says where it is not whole.
_CUT = r"Only the grid|have not succeeded|more than fits|These are the first"


def stand_in(study):
    """The study's spec, with the same grid and far less work in each run."""
    text = json.dumps(read_spec(ROOT / f"examples/{study}.yaml"))
    spec = {"backbone": "small_cnn"} | json.loads(re.sub("|".join(_SMALL), _shrunk, text))
    spec["train"] = {"steps": 3, "batch_size": 4, "image_size": 8}
    spec["evaluate"] = {"attacks": ["fgsm", "pgd"], "max_examples": 8}
    if "sigma" in spec:
        spec["certify"] |= {"samples": 6000, "max_examples": 1}
    return spec


def _shrunk(found):
    return _SMALL[found[0]]


def write_data(root):
    write_files(root / "MNIST/raw", mnist_files(120))
    for name in ("vlcs", "pacs", "office_home", "terra_incognita"):
        write_folders(root, name, per_class=max(1, 40 // len(DATASETS[name].classes)))


def require_whole(client, experiment_id, spec):
    """Check that the tables and the report have every run, and return their sizes."""
    runs = planned(spec).runs
    rows = client.results(experiment_id=experiment_id)
    assert len({row["run_id"] for row in rows}) == len(runs)
    start = time.monotonic()
    found = client.tables(experiment_id=experiment_id)
    cells = [cell for table in found for line in table["lines"] for cell in line["cells"].values()]
    tabled = sum(len(cell["target"]["seeds"]) for cell in cells)
    assert not any(table["missing"] for table in found)
    assert tabled == sum(row["role"] == "target" for row in rows)
    middle, report = time.monotonic(), client.report(experiment_id)
    assert not re.findall(_CUT, report)
    sizes = {"runs": len(runs), "rows": len(rows), "tables": len(found)}
    seconds = {"tables_seconds": middle - start, "report_seconds": time.monotonic() - middle}
    return sizes | seconds | {"report_megabytes": len(report) / 1e6}


def added_seconds(database, experiment_id):
    """For each run and draw, its worker's time outside the stages in which it reads or computes."""
    own = select(tables.attempts).filter_by(experiment_id=experiment_id)
    with database.read() as connection:
        attempts = connection.execute(own.order_by("worker_id", "serial")).all()
    assert {each.outcome for each in attempts} == {"succeeded"}
    return [
        (after.finished_at - before.finished_at).total_seconds()
        - sum(stage["seconds"] for stage in after.provenance["stages"])
        for _, on_one in groupby(attempts, lambda each: each.worker_id)
        for before, after in pairwise(on_one)
    ]


class Peaks(Counter):
    """The most megabytes that each family of processes has had resident."""

    def weigh(self, name, process):
        with suppress(psutil.Error):
            family = [psutil.Process(process.pid), *descendants(process)]
            self[name] = max(self[name], sum(each.memory_info().rss for each in family) // 10**6)


def run(folder, studies, workers):
    with ExitStack() as stack:
        url = create_database(stack.enter_context(postgres_server()).port, "studies")
        commands, peaks = Commands(folder), Peaks()
        stack.callback(commands.stop_all)
        broker = stack.enter_context(redis_server(free_port()))
        commands.environment |= {"SHIFTPROOF_DATABASE_URL": url, "SHIFTPROOF_BROKER_URL": broker}
        write_data(folder / "home/data")
        assert commands.run("migrate").returncode == 0
        api, address = commands.serve("api")
        client = stack.enter_context(Client(address))
        database = stack.enter_context(closing(Database(url)))
        for study in studies:
            spec, start, before = stand_in(study), time.monotonic(), _stored_bytes(folder)
            forecast = client.dry_run(spec, all_runs=False)
            posted = client.submit(spec, runs=False)["id"]
            with (folder / f"{study}.log").open("w") as log:
                crew = [
                    commands.start("worker", "--until-idle", stderr=log) for _ in range(workers)
                ]
            while any(each.poll() is None for each in crew):
                for name, process in (("api", api), *(("worker", each) for each in crew)):
                    peaks.weigh(name, process)
                client.experiment(posted, runs=False)
                time.sleep(1)
            minutes = (time.monotonic() - start) / 60
            assert commands.run("backup", f"{study}-backup").returncode == 0
            assert not (failed := client.runs(posted, status="failed", limit=1)), failed
            assert client.experiment(posted, runs=False)["status"] == "succeeded"
            added = added_seconds(database, posted)
            yield {
                "study": study,
                "minutes": minutes,
                "trainings": forecast["new_trainings"],
                "runs_and_draws": len(added) + workers,
                "added_seconds_median": median(added),
                "added_seconds_p95": quantiles(added, n=20)[-1],
                "added_seconds_mean": sum(added) / len(added),
                "forecast_megabytes": forecast["new_bytes"] / 1e6,
                "stored_megabytes": (_stored_bytes(folder) - before) / 1e6,
                "peak_megabytes": dict(peaks),
            }
            yield require_whole(client, posted, spec) | {"api_peak_megabytes": _peak(api)}


def _stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("home/artifacts/**/*.*"))


def _peak(process):
    """The sum of a family's own peaks, as Linux records them."""
    texts = (Path(f"/proc/{p.pid}/status").read_text() for p in (process, *descendants(process)))
    return sum(int(re.search(r"VmHWM:\s+(\d+)", text)[1]) for text in texts) // 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", action="append", choices=STUDIES)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and backups")
    asked = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("SHIFTPROOF_")]:
        del os.environ[name]
    with TemporaryDirectory() as scratch:
        (place := asked.keep or Path(scratch)).mkdir(exist_ok=not asked.keep)
        for figures in run(place.absolute(), asked.study or STUDIES, asked.workers):
            print(json.dumps(figures, indent=1), flush=True)
