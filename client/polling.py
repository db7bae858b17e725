"""Poll an experiment until it ends."""

import math
import shutil
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from shiftproof.client.errors import ServiceError

_POLL_SECONDS = 1.0
_OUTAGE_SECONDS = 120
_LOG_SECONDS = 15
_BAR = 20
_UNFINISHED = ("queued", "running")


def wait(
    look: Callable[[bool], dict[str, Any]], timeout: float | None, progress: bool
) -> dict[str, Any]:
    """Poll until the experiment ends. `look` fetches it, with its runs or without."""
    answered = time.monotonic()
    deadline = math.inf if timeout is None else answered + timeout
    display = _Display()
    try:
        while True:
            try:
                state = look(False)
                answered = time.monotonic()
                if state["status"] not in _UNFINISHED:
                    state = look(True)  # a retry may have woken it since
                ended = state["status"] not in _UNFINISHED
                if progress:
                    display.show(_line(state), ended)
                if ended:
                    return state
            except ServiceError as error:  # a restart of the service does not end the wait
                if (error.status or 500) < 500 or time.monotonic() > answered + _OUTAGE_SECONDS:
                    raise
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(
                    f"The experiment was not seen to end in {timeout:g} seconds. It is not "
                    "cancelled: wait again, or cancel it."
                )
            time.sleep(min(_POLL_SECONDS, left))
    finally:
        display.close()


def time_left(state: dict[str, Any]) -> str:
    """Format an experiment's or a run's time left. It is empty where that is not known."""
    seconds = state["seconds_left"]
    return "" if seconds is None else str(timedelta(seconds=int(min(seconds, 1e10))))


def _line(state: dict[str, Any]) -> str:
    counts, share = state["counts"], state["progress"]
    total = sum(counts.values())
    parts = [
        f"[{'#' * int(share * _BAR):-<{_BAR}}] {int(100 * share)}%",
        f"{total - sum(counts[name] for name in _UNFINISHED)} of {total} runs done",
        *(f"{counts[name]} {name}" for name in ("failed", "cancelled") if counts[name]),
    ]
    if left := time_left(state):
        parts.append(f"{left} left")
    return ", ".join(parts) + (f". {state['notice']}" if state["notice"] else "")


class _Display:
    """One line that is redrawn in a terminal or notebook, and repeated now and then in a log."""

    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._width = 0
        self._next_line = -math.inf

    def show(self, line: str, last: bool) -> None:
        if self._redraws:
            line = line[: shutil.get_terminal_size().columns - 1]  # a wrapped one would scroll
            print(f"\r{line:<{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(line)
        elif last or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_SECONDS
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print(file=sys.stderr)
