"""What ends a worker: a signal, devices that do not work, or having nothing to do."""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import NamedTuple

from shiftproof.worker.supervisor.slots import Slot

# A container that has lost its GPUs regains them only when it is started again.
UNFIT_SECONDS = 300


class Exit(NamedTuple):
    status: int
    reason: str


class Shutdown:
    """The first request to stop, from any thread or from a signal's handler."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.exit = Exit(os.EX_SOFTWARE, "it was not asked to")
        self._first = threading.Lock()

    def request(self, cause: Exit) -> None:
        # A handler that interrupted `set` would wait for ever on the event's own lock.
        if self._first.acquire(blocking=False):
            self.exit = cause
            self.stopping.set()


def on_stop_signals(act: Callable[[str], None]) -> None:
    """Call `act` with the name of any signal that asks the worker to stop."""
    numbers = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup's wish stands
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda received, _: act(signal.Signals(received).name))


def never_worked(slots: Sequence[Slot]) -> Exit | None:
    if all(slot.problem and slot.device_name is None for slot in slots):
        return Exit(1, f"The worker cannot work: {slots[0].problem}")
    return None


def unfit_for_long(slots: Sequence[Slot]) -> Exit | None:
    if all(slot.problem and monotonic() - slot.unfit_since > UNFIT_SECONDS for slot in slots):
        reason = f"it has been unable to take runs for {UNFIT_SECONDS} s: {slots[0].problem}"
        return Exit(os.EX_TEMPFAIL, reason)
    return None
