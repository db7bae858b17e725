"""Throw-away Postgres and Redis servers, from the programs that are installed."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from support.needs import lacking
from support.processes import eventually, free_port


def postgres_programs():
    # Debian keeps them off the path.
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1] is None:
        lacking("Postgres: install the postgresql package")
    return Path(found[-1]).resolve().parent


@contextmanager
def postgres_server(user="tester", password=None):
    """Yields its port."""
    programs, port = postgres_programs(), free_port()
    # Postgres refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "nobody")
        access = ["--auth=trust"]
        if password is not None:
            Path(folder, "password").write_text(password)
            access = ["--auth=scram-sha-256", f"--pwfile={folder}/password"]
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **owner}
        create = [programs / "initdb", "-D", "data", "-U", user, "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([*create, *access], check=True, **options)
        start = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen([*start, "-k", ""], stderr=subprocess.DEVNULL, **options) as server:
            try:
                ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                eventually(lambda: subprocess.call([*ready, "-U", user]) == 0, 60)
                yield port
            finally:
                server.send_signal(signal.SIGINT)


def create_database(port, name, user="tester", password=None):
    address = f"postgresql://{user}@127.0.0.1:{port}"
    with psycopg.connect(f"{address}/postgres", password=password, autocommit=True) as connection:
        connection.execute(f'CREATE DATABASE "{name}"')
    return f"{address}/{name}"


@contextmanager
def redis_server(port, command=None):
    """Yields its URL."""
    if shutil.which("redis-server") is None:
        lacking("Redis: install the redis-server package")
    command = command or ["redis-server", "--port", str(port), "--save", ""]

    def answers():
        try:
            return redis.Redis(port=port, host="127.0.0.1").ping()
        except redis.ConnectionError:
            return False

    with subprocess.Popen([*command, "--bind", "127.0.0.1"], stdout=subprocess.DEVNULL) as server:
        try:
            eventually(answers, 60)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()
