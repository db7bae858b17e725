"""The service over HTTP on Postgres, each case beside a plainer way to do the same."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from importlib.util import find_spec
from itertools import pairwise, starmap
from random import Random
from statistics import median
from typing import Any

from shiftproof.benchmarks.service.load import large_grid, under_load
from shiftproof.benchmarks.service.rows import Filler, Row
from shiftproof.benchmarks.service.scratch import Scratch, scratch_service
from shiftproof.benchmarks.service.timing import Entry, megabytes, p95, timed
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.text.names import match
from shiftproof.spec.cost import CostEstimator
from shiftproof.spec.plan import plan
from shiftproof.spec.schema import Spec
from shiftproof.store.db import tables
from shiftproof.store.experiments.submission import rows_of
from shiftproof.store.results.queries import Filters
from shiftproof.store.settings import Settings
from shiftproof.worker.supervisor.child_process import ChildProcess

CASES = ("submit", "between_runs", "results_page", "csv_export", "under_load", "large_grid")
ROWS, GRID_SEEDS, PAGES, RUNS_IN_A_ROW = 1_000_000, 1000, 400, 21
_PAGES_PER_PEER_PAGE = 10
_WITHOUT_INDEXES = "-c enable_indexscan=off -c enable_bitmapscan=off"


def run(settings: Settings, only: Sequence[str], say: Callable[[str], None]) -> Iterator[Entry]:
    chosen = {match("case", name, CASES) for name in only} or set(CASES)
    for name in chosen & {"between_runs", "under_load"} if find_spec("torch") is None else ():
        say(f"{name} is left out: it needs torch.")
        chosen.remove(name)
    measures = {"results_page": _pages, "csv_export": _export}
    with scratch_service(settings) as scratch:
        filler = Filler(scratch.database)
        found: dict[str, list[Entry]] = {name: [] for name in measures if name in chosen}
        for count in (ROWS // 10, ROWS) if found else ():
            say(f"Filling the table to {count:,} rows")
            filler.fill_to(count)
            for name, entries in found.items():
                entries.append(measures[name](scratch, filler))
        for name, (small, large) in found.items():
            yield _entry(f"{name}_at_a_tenth", small)
            yield _entry(name, large | {"growth": large["seconds"] / small["seconds"]})
        if "under_load" in chosen:
            say("Measuring under_load")
            filler.fill_to(ROWS)
            yield from starmap(_entry, under_load(scratch))
        others = {"large_grid": large_grid, "between_runs": _between_runs, "submit": _submit}
        for name, measure in others.items():
            if name in chosen:
                say(f"Measuring {name}")
                yield _entry(name, measure(scratch))


def _entry(case: str, figures: Entry) -> Entry:
    return {"case": case, "speedup": figures["peer_seconds"] / figures["seconds"], **figures}


def _pages(scratch: Scratch, filler: Filler) -> Entry:
    """Time filtered pages at the 95th percentile, with and without indexes."""
    draw = Random(1)
    queries = [_query(draw, filler) for _ in range(PAGES)]

    def times(options: str, asked: Sequence[Row]) -> list[float]:
        with scratch.api(options) as (http, _):
            http.get("/results").raise_for_status()
            return [timed(http, "GET", "/results", params=query)[0] for query in asked]

    ours, peer = times("", queries), times(_WITHOUT_INDEXES, queries[::_PAGES_PER_PEER_PAGE])
    figures = {"n": filler.count, "median_seconds": median(ours), "worst_seconds": max(ours)}
    return figures | {"seconds": p95(ours), "peer_seconds": p95(peer)}


def _query(draw: Random, filler: Filler) -> Row:
    """Draw one to five filters. Some mix two rows and may match none; some start far in."""
    row, other = draw.choice(filler.samples), draw.choice(filler.samples)
    if draw.random() < 0.1:
        row = {name: draw.choice([row, other]).get(name) for name in row}
    names = [name for name in Filters.model_fields if row.get(name) is not None]
    query = {name: row[name] for name in draw.sample(names, draw.randint(1, 5))}
    return query | {"cursor": draw.randrange(filler.count)} if draw.random() < 0.2 else query


def _export(scratch: Scratch, filler: Filler) -> Entry:
    """Time a CSV export and watch the API's memory, beside Postgres's own COPY."""
    with scratch.api() as (http, process_id):
        start, lines, memory, next_look = time.perf_counter(), 0, 0.0, 0.0
        with http.stream("GET", "/results?format=csv") as response:
            for part in response.raise_for_status().iter_bytes():
                lines += part.count(b"\n")
                if time.perf_counter() >= next_look:
                    memory, next_look = (
                        max(memory, megabytes(process_id)),
                        time.perf_counter() + 0.5,
                    )
        seconds = time.perf_counter() - start
    if lines != filler.count + 1:
        raise ShiftproofError(f"The export has {lines - 1:,} of {filler.count:,} rows.")
    with scratch.database.read() as connection:
        cursor: Any = connection.connection.cursor()
        start = time.perf_counter()
        with cursor.copy("COPY results TO STDOUT (FORMAT csv, HEADER)") as copy:
            sum(map(len, copy))
        peer = time.perf_counter() - start
    return {"n": filler.count, "seconds": seconds, "peer_seconds": peer, "megabytes": memory}


def _submit(scratch: Scratch) -> Entry:
    """Time the slowest of three large submissions, beside one transaction for each run."""
    spec = {"dataset": "rotated_digits", "held_out": ["0", "15", "30", "45", "60"]}
    grid = spec | {"algorithm": ["erm", "at"], "seed": list(range(GRID_SEEDS))}
    with scratch.api() as (http, _):
        posts = [timed(http, "POST", "/experiments", json=grid) for _ in range(3)]
    accepted = posts[0][1].json()
    start, shared = time.perf_counter(), {"experiment_id": accepted["id"], "priority": 0}
    costs = CostEstimator(DATASETS["rotated_digits"].domains)
    for settings in plan(Spec.model_validate(grid)).runs:
        with scratch.database.write() as connection:
            rows = list(rows_of(settings, costs))
            scratch.database.insert_many(connection, tables.runs, rows, shared)
    figures = {"n": sum(accepted["counts"].values()), "peer_seconds": time.perf_counter() - start}
    return figures | {"seconds": max(seconds for seconds, _ in posts)}


def _between_runs(scratch: Scratch) -> Entry:
    """Time the longest wait from a run's end to the next one's first step, with a full queue.

    The peer starts a process for each run, and so adds that start.
    """
    spec = {"dataset": "rotated_digits", "held_out": "30", "train": {"steps": 5}}
    spec |= {"evaluate": {"attacks": []}}
    with scratch.api() as (http, _):
        measured, backlog = (
            timed(http, "POST", "/experiments", json=spec | changes)[1].headers["Location"]
            for changes in (
                {"seed": list(range(RUNS_IN_A_ROW)), "priority": 1},
                {"seed": list(range(RUNS_IN_A_ROW, RUNS_IN_A_ROW + 10 * GRID_SEEDS))},
            )
        )
        scratch.work_on(http, measured)
        http.delete(backlog)
        runs = [
            http.get(f"/runs/{each['id']}").json() for each in http.get(measured).json()["runs"]
        ]
    if failed := [each["error"] for each in runs if each["error"]]:
        raise ShiftproofError(f"A run of the benchmark failed: {failed[0]}")
    attempts = sorted((each["attempts"][-1] for each in runs), key=lambda each: each["started_at"])
    on_one = [each for each in attempts if each["worker_id"] == attempts[0]["worker_id"]]
    gaps = [_gap(*pair) for pair in pairwise(on_one)]
    start = time.perf_counter()
    with closing(ChildProcess("bench", {}, probe=True)) as runner:
        while not runner.wait(0.01):
            pass
        peer = time.perf_counter() - start + max(gaps)
    return {
        "n": len(gaps),
        "seconds": max(gaps),
        "median_seconds": median(gaps),
        "peer_seconds": peer,
    }


def _gap(before: Entry, after: Entry) -> float:
    (training,) = (each for each in after["provenance"]["stages"] if each["stage"] == "training")
    end, step = map(datetime.fromisoformat, (before["finished_at"], training["first_progress_at"]))
    return (step - end).total_seconds()
