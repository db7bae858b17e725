"""A Postgres server in a temporary folder, from the programs that are installed."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shiftproof.core.errors import ShiftproofError


def programs() -> Path | None:
    # Debian keeps them off the path.
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    return Path(found).resolve().parent if found else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    programs: Path
    user: str
    port: int
    durable: bool
    process_options: dict[str, Any]

    def start(self) -> None:
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        command = [str(self.programs / "postgres"), "-D", "data", "-k", "", *address]
        self._process = subprocess.Popen(
            command + ["-F"] * (not self.durable), stderr=subprocess.DEVNULL, **self.process_options
        )
        ready = [str(self.programs / "pg_isready"), "-q", "-U", self.user, *address]
        while subprocess.call(ready):
            if self._process.poll() is not None:
                raise ShiftproofError(f"Postgres, from {self.programs}, did not start.")
            time.sleep(0.1)

    def stop(self, *, abruptly: bool = False) -> None:
        """Stop the server. After an abrupt stop, it recovers as it would after a crash."""
        self._process.send_signal(signal.SIGQUIT if abruptly else signal.SIGINT)
        self._process.wait()


@contextmanager
def throwaway(
    folder_of_programs: Path, user: str, password: str | None, *, durable: bool
) -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        access = ["--auth=trust"]
        if password is not None:
            Path(folder, "password").write_text(password)
            access = ["--auth=scram-sha-256", "--pwfile=password"]
        create = [str(folder_of_programs / "initdb"), "-D", "data", "-U", user, "-E", "UTF8"]
        subprocess.run([*create, "--no-locale", "-N", *access], check=True, **options)
        server = Server(folder_of_programs, user, free_port(), durable, options)
        server.start()
        try:
            yield server
        finally:
            server.stop(abruptly=True)
