"""Start child processes. Ours cannot outlive their parent, even if it is killed outright."""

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
    # A scheduler may warn every process of a job, but only the parent is to act on that. The mask
    # is inherited, so it holds from the child's first instruction, and for its own children.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        # -P keeps the working folder off the path, where a user's files could shadow ours.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=output or sys.stderr,
            stderr=subprocess.STDOUT if output else None,
            env=environment,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def told_to_stop(process: subprocess.Popen[bytes], stopping: threading.Event) -> bool:
    """Return whether a child that has ended did so because the worker is stopping."""
    # A service manager signals both, and the child may be the quicker to act.
    return stopping.wait(2 if process.returncode == -signal.SIGTERM else 0)


def nvidia_smi(*arguments: str) -> str | None:
    """Return what nvidia-smi prints, which is nothing if it is absent, or None if it hangs."""
    try:
        # With one faulty GPU it lists the others, and still exits with an error.
        command = ["nvidia-smi", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        return None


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
