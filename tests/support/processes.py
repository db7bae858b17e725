"""Start the product's commands, and wait on what they do."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from shiftproof.benchmarks.service.postgres import free_port as free_port

ROOT = Path(__file__).parents[2]
SHIFTPROOF = str(Path(sys.executable).with_name("shiftproof"))


def eventually(check, seconds=240):
    """The first true value of `check()`. The limit is against hanging, not a measure of speed."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return value


def answers(url):
    try:
        return httpx.get(url).status_code == 200
    except httpx.TransportError:
        return False


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


class Commands:
    """Runs commands in a scratch folder, with an embedded state of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"SHIFTPROOF_HOME": str(folder / "home")}
        self._started = []

    def run(self, *arguments, program=SHIFTPROOF, stdin=None, **settings):
        return subprocess.run(
            [program, *map(str, arguments)],
            env=self.environment | settings,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def start(self, *arguments, program=SHIFTPROOF, stderr=None, **settings):
        process = subprocess.Popen(
            [program, *map(str, arguments)],
            env=self.environment | settings,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def serve(self, command="serve", **settings):
        port = free_port()
        process = self.start(command, "--port", port, **settings)
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: process.poll() is not None or answers(f"{url}/healthz"))
        assert process.poll() is None
        return process, url

    def stop_all(self):
        for process in self._started:
            process.kill()
            process.wait()


def ended(url, experiment_id):
    def look():
        experiment = httpx.get(f"{url}/experiments/{experiment_id}").json()
        return experiment["status"] not in ("queued", "running") and experiment

    return eventually(look)
