"""Health checks and submissions while the API draws, streams and exports, beside an idle API."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice

import httpx

from shiftproof.benchmarks.service.scratch import Scratch
from shiftproof.benchmarks.service.timing import Entry, megabytes, p95, timed
from shiftproof.core.errors import ShiftproofError

FIGURES, STREAMS, PROBES, LARGEST_GRID = 60, 100, 300, 50_000
_SMALL = {"dataset": "rotated_digits", "held_out": "30"}
_DRAWN = {
    "dataset": "rotated_digits",
    "algorithm": ["erm", "at"],
    "train": {"steps": 20, "checkpoint_every": 5},
    "evaluate": {"attacks": "pgd", "epsilons": [0.02, 0.05], "max_examples": 50},
}
_EXPORT = "/results?format=csv"
_PAUSE_SECONDS = 0.02


def under_load(scratch: Scratch) -> Iterator[tuple[str, Entry]]:
    """Yield the 95th percentiles. Each figure and export is asked for again as soon as it ends."""
    with scratch.api() as (http, process_id):
        drawn = timed(http, "POST", "/experiments", json=_DRAWN)[1].headers["Location"]
        scratch.work_on(http, drawn)
        names = [each["name"] for each in http.get(f"{drawn}/figures").json()["items"]]
        figures = list(islice(cycle(f"{drawn}/figures/{name}" for name in names), FIGURES))
        # Each stream follows another experiment, so that no two have the same answer.
        posted = [timed(http, "POST", "/experiments", json=_SMALL)[1] for _ in range(STREAMS)]
        streams = [f"{each.headers['Location']}/events" for each in posted]
        idle = _probe(http)
        with _asking(http.base_url, [*streams, *figures, _EXPORT]) as received:
            before = received.copy()
            loaded, memory = _probe(http), megabytes(process_id)
            during = received - before
        for each in http.get("/experiments?unfinished=true&runs=false&limit=1000").json()["items"]:
            http.delete(f"/experiments/{each['id']}")
    if not (during[_EXPORT] and any(during[path] for path in figures)):
        raise ShiftproofError("No figure was drawn, or no row exported, during the measurement.")
    for name, seconds in loaded.items():
        found = {"n": PROBES, "seconds": seconds, "peer_seconds": idle[name], "megabytes": memory}
        yield f"{name}_under_load", found | {"growth": seconds / idle[name]}


def large_grid(scratch: Scratch) -> Entry:
    """Time listing, showing and cancelling the largest grid, beside one of 1,000 runs."""
    found = []
    for size in (LARGEST_GRID // 50, LARGEST_GRID):
        with scratch.api() as (http, _):
            grid = _SMALL | {"seed": list(range(size))}
            path = timed(http, "POST", "/experiments", json=grid)[1].headers["Location"]
        with scratch.api() as (http, process_id):  # a new one, which has not planned the grid
            # The list stops at the grid, since the made-up experiments before it have no settings.
            asked = (("GET", "/experiments?limit=1"), ("GET", path), ("POST", f"{path}/cancel"))
            seconds, answers = zip(*(timed(http, *each) for each in asked), strict=True)
            largest = max(len(each.content) for each in answers)
            own = {"megabytes": megabytes(process_id), "answer_bytes": largest}
            found.append(own | {"seconds": sum(seconds)})
            http.delete(path)
    small, large = found
    return {"n": LARGEST_GRID} | large | {f"peer_{name}": each for name, each in small.items()}


def _probe(http: httpx.Client) -> dict[str, float]:
    checks, submissions = [], []
    for _ in range(PROBES):
        checks.append(timed(http, "GET", "/readyz")[0])
        time.sleep(_PAUSE_SECONDS)
        submissions.append(timed(http, "POST", "/experiments", json=_SMALL)[0])
        time.sleep(_PAUSE_SECONDS)
    return {"readyz": p95(checks), "submit": p95(submissions)}


@contextmanager
def _asking(url: httpx.URL, paths: Sequence[str]) -> Iterator[Counter[str]]:
    """Keep a request for each path open, and yield the bytes that each has had so far."""
    received, done = Counter(dict.fromkeys(paths, 0)), threading.Event()
    # Not httpx, whose own work would slow the probes in this process.
    connections = [HTTPConnection(url.host, url.port) for _ in paths]

    def ask(connection: HTTPConnection, path: str) -> None:
        try:
            while not done.is_set():
                connection.request("GET", path)
                if (answer := connection.getresponse()).status != httpx.codes.OK:
                    raise ShiftproofError(f"{path} answered {answer.status} under load.")
                while part := answer.read1(2**20):
                    received[path] += len(part)
                answer.close()
        except (OSError, HTTPException):
            if not done.is_set():
                raise

    with ThreadPoolExecutor(len(paths)) as threads:
        asking = [threads.submit(ask, *each) for each in zip(connections, paths, strict=True)]
        try:
            while not all(received.values()) and not any(each.done() for each in asking):
                time.sleep(0.1)
            yield received
        finally:
            done.set()
            for connection in connections:
                with suppress(OSError, AttributeError):  # it has closed already
                    connection.sock.shutdown(socket.SHUT_RDWR)
    for connection, each in zip(connections, asking, strict=True):
        connection.close()
        each.result()
