"""Throw-away Postgres, Redis and S3 servers, from the programs that are installed."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import redis
import s3fs

from shiftproof.benchmarks.service import postgres
from support.needs import lacking
from support.processes import eventually, free_port

S3_KEY, S3_SECRET = "tester", "a/secret+of:the@tests"


def postgres_programs():
    return postgres.programs() or lacking("Postgres: install the postgresql package")


def postgres_server(user="tester", password=None):
    """Yields the server, which can be stopped and started again."""
    return postgres.throwaway(postgres_programs(), user, password, durable=False)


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


@contextmanager
def s3_server():
    """Yields its endpoint. It has the bucket `lab`, and wants `S3_KEY` and `S3_SECRET`."""
    if shutil.which("weed") is None:
        lacking("SeaweedFS: install conda-forge's seaweedfs")
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}

    def takes_files():
        files = s3fs.S3FileSystem(key=S3_KEY, secret=S3_SECRET, endpoint_url=endpoint)
        with suppress(Exception):
            files.makedirs("lab", exist_ok=True)
            files.pipe_file("lab/ready", b"yes")
            return True

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, **quiet) as server:
            try:
                eventually(lambda: server.poll() is not None or takes_files(), 120)
                assert server.poll() is None
                yield endpoint
            finally:
                server.kill()
