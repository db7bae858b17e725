"""A service of the benchmark's own, which leaves nothing behind."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from sqlalchemy import make_url

from shiftproof.benchmarks.service import postgres
from shiftproof.core.errors import ShiftproofError
from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import migrate
from shiftproof.store.db.tables import UNFINISHED
from shiftproof.store.settings import Settings


@dataclass(frozen=True)
class Scratch:
    database: Database
    url: str
    home: str

    @contextmanager
    def process(self, *arguments: str, options: str = "") -> Iterator[subprocess.Popen[bytes]]:
        """Start a shiftproof command. `options` are further settings for Postgres."""
        kept = {
            name: each for name, each in os.environ.items() if not name.startswith("SHIFTPROOF_")
        }
        ours = {"SHIFTPROOF_HOME": self.home, "SHIFTPROOF_DATABASE_URL": _with(self.url, options)}
        command = [sys.executable, "-P", "-c", "from shiftproof.cli.main import main; main()"]
        with (
            self.log.open("ab") as log,
            subprocess.Popen(
                [*command, *arguments], env=kept | ours, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def api(self, options: str = "") -> Iterator[tuple[httpx.Client, int]]:
        """Start an API process, and yield a client and the process's id."""
        port = postgres.free_port()
        with (
            self.process("api", "--port", str(port), options=options) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http,
        ):
            while True:
                self.require_alive(process)
                with suppress(httpx.TransportError):
                    http.get("/healthz")
                    break
                time.sleep(0.1)
            yield http, process.pid

    def work_on(self, http: httpx.Client, experiment_path: str) -> None:
        """Run a worker until this experiment has ended."""
        with self.process("worker") as worker:
            while http.get(f"{experiment_path}?runs=false").json()["status"] in UNFINISHED:
                self.require_alive(worker)
                time.sleep(1)

    def require_alive(self, process: subprocess.Popen[bytes]) -> None:
        if process.poll() is not None:
            raise ShiftproofError(f"The benchmark's service ended: {self.log.read_text()[-1000:]}")

    @property
    def log(self) -> Path:
        return Path(self.home, "service.log")


@contextmanager
def scratch_service(settings: Settings) -> Iterator[Scratch]:
    """Make a service in a new schema of the configured Postgres, or on a server of its own."""
    with ExitStack() as stack:
        url = settings.database_url
        if url.startswith("sqlite"):
            if (programs := postgres.programs()) is None:
                raise ShiftproofError(
                    "This benchmark needs Postgres. Install it, or set SHIFTPROOF_DATABASE_URL."
                )
            password = secrets.token_hex(16)
            server = stack.enter_context(
                postgres.throwaway(programs, "bench", password, durable=True)
            )
            url = f"postgresql://bench:{password}@127.0.0.1:{server.port}/postgres"
        schema = f"bench_{secrets.token_hex(4)}"
        outer = stack.enter_context(closing(Database(url)))
        _execute(outer, f"CREATE SCHEMA {schema}")
        stack.callback(_execute, outer, f"DROP SCHEMA {schema} CASCADE")
        url = _with(url, f"-c search_path={schema}")
        database = stack.enter_context(closing(Database(url)))
        with database.read() as connection:  # a pooler may drop the option
            if connection.exec_driver_sql("SELECT current_schema()").scalar() != schema:
                raise ShiftproofError("Give SHIFTPROOF_DATABASE_URL a direct line to Postgres.")
        migrate(database)
        yield Scratch(database, url, stack.enter_context(TemporaryDirectory()))


def _execute(database: Database, statement: str) -> None:
    with database.write() as connection:
        connection.exec_driver_sql(statement)


def _with(url: str, options: str) -> str:
    parsed = make_url(url)
    joined = f"{parsed.query.get('options', '')} {options}".strip()
    return parsed.update_query_dict({"options": joined}).render_as_string(hide_password=False)
