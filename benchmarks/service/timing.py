"""Time requests, and weigh the process that answers them."""

import subprocess
import time
from collections.abc import Sequence
from statistics import quantiles
from typing import Any

import httpx

Entry = dict[str, Any]


def timed(http: httpx.Client, method: str, path: str, **given: Any) -> tuple[float, httpx.Response]:
    start = time.perf_counter()
    response = http.request(method, path, **given).raise_for_status()
    return time.perf_counter() - start, response


def p95(seconds: Sequence[float]) -> float:
    return quantiles(seconds, n=20, method="inclusive")[-1]


def megabytes(process_id: int) -> float:
    """Return the resident memory of a process and its children."""
    listed = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="])
    rows = (map(int, line.split()) for line in listed.splitlines())
    return sum(size for own, parent, size in rows if process_id in (own, parent)) / 1000
