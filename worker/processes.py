"""Child processes that cannot outlive their parent, even if it is killed outright."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO


def spawn(
    module: str,
    *arguments: str,
    environment: Mapping[str, str],
    output: IO[bytes] | int | None = None,
) -> subprocess.Popen[bytes]:
    """Run a module in a process group of its own, with a pipe from this process as its input."""
    # -P keeps the working folder off the path, where a user's files could shadow ours.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=output or sys.stderr,
        stderr=subprocess.STDOUT if output else None,
        env=environment,
        start_new_session=True,
    )


def when_orphaned(
    act: Callable[[], None], on_line: Callable[[bytes], None] = lambda _: None
) -> None:
    """Call `act` in a spawned process, once the parent's end of the pipe has closed."""

    def watch() -> None:
        # Not sys.stdin, whose lock would hang forked loaders.
        with open(0, "rb", buffering=0, closefd=False) as lifeline:
            for line in lifeline:
                on_line(line)
        act()

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a spawned process and whatever it started."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin is not None:
        process.stdin.close()
