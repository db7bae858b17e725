"""A real service, and the faults that the chaos test strikes it with."""

import os
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psutil
import redis
from sqlalchemy import select

from shiftproof.store.db import tables
from shiftproof.store.db.database import Database
from shiftproof.store.settings import Settings
from support.chaos_work import contents
from support.needs import lacking
from support.processes import Commands, alive, eventually, free_port
from support.servers import create_database, postgres_server, redis_server

LEASE = 4
PROCESS_FAULTS = (
    *("kill_worker", "kill_child", "kill_api", "freeze_worker", "stop_worker"),
    *("fill_disk", "back_up"),
)
SERVER_FAULTS = ("restart_redis", "flush_redis", "restart_postgres")
_DISK_BYTES = 2**30


def small_disk(stack, folder):
    """A file system of its own, which can be filled. It needs no root."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={_DISK_BYTES} disk "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = stack.enter_context(
        subprocess.Popen(["unshare", "-rm", "sh", "-c", script, folder], **pipes)
    )
    if not holder.stdout.readline():
        lacking("user namespaces, to mount a small disk")
    return Path(f"/proc/{holder.pid}/root{folder}")


class Lab:
    """A service whose processes are started again when they die, as a host would do."""

    def __init__(self, stack, folder, embedded, seed):
        self.random = random.Random(seed)
        self.embedded = embedded
        self.commands = Commands(folder)
        self.disk = small_disk(stack, folder / "disk")
        places = {"home": folder / "home", "artifacts_url": str(self.disk / "artifacts")}
        self.settings = Settings(**places)
        self.port = free_port()
        self.http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{self.port}"))
        variables = {"LEASE_SECONDS": str(LEASE), "CHECKPOINT_SECONDS": "0.2"}
        variables["ARTIFACTS_URL"] = places["artifacts_url"]
        if not embedded:
            self.postgres = stack.enter_context(postgres_server())
            self.redis_port, self.redis = free_port(), stack.enter_context(ExitStack())
            variables["BROKER_URL"] = self.redis.enter_context(redis_server(self.redis_port))
            variables["DATABASE_URL"] = url = create_database(self.postgres.port, "chaos")
            self.settings = Settings(**places, database_url=url)
        self.commands.environment |= {
            f"SHIFTPROOF_{name}": each for name, each in variables.items()
        }
        stack.callback(self.commands.stop_all)
        self.frozen, self.thaws = set(), []
        stack.callback(lambda: [thread.join() for thread in self.thaws])
        self.operator, self.backups = stack.enter_context(ThreadPoolExecutor(1)), []
        assert self.commands.run("migrate").returncode == 0
        self.database = stack.enter_context(closing(Database(self.settings.database_url)))
        # `serve` brings a worker of its own.
        front = ("serve" if embedded else "api", "--port", self.port)
        self.roles = [front, *[("worker",)] * (1 if embedded else 3)]
        self.processes = [None] * len(self.roles)

    def revive(self):
        for place, role in enumerate(self.roles):
            if self.processes[place] is None or self.processes[place].poll() is not None:
                self.processes[place] = self.commands.start(*role)

    def ask(self, method, path, **options):
        def answer():
            self.revive()
            with suppress(httpx.TransportError):
                response = self.http.request(method, path, timeout=60, **options)
                assert response.status_code in (200, 201, 202, 503, 507), response.text
                return response.is_success and response

        return eventually(answer).json()

    def statuses(self):
        self.revive()
        with self.database.read() as connection:
            return Counter(connection.scalars(select(tables.runs.c.status)))

    def victim(self):
        """A worker and its child: the one that is computing, if one is."""
        pairs = []
        for process in self.processes:
            with suppress(psutil.Error):
                for child in alive(psutil.Process(process.pid).children(recursive=True)):
                    if "shiftproof.worker.executor.child" in child.cmdline():
                        # Only a child that has had a run is connected to the database.
                        working = self.has_database(child), child.status() == psutil.STATUS_RUNNING
                        pairs.append((working, child.parent(), child))
        self.random.shuffle(pairs)
        free = [pair for pair in pairs if pair[1] and pair[1].pid not in self.frozen]
        return free and max(free, key=lambda pair: pair[0])[1:]

    def has_database(self, child):
        if self.embedded:
            return any(file.path.endswith("shiftproof.db") for file in child.open_files())
        return bool(child.net_connections())

    def kill_worker(self):
        eventually(self.victim)[0].kill()

    def stop_worker(self):
        eventually(self.victim)[0].terminate()

    def kill_child(self):
        eventually(self.victim)[1].kill()

    def freeze_worker(self):
        """Past its lease. Half the time its child runs on, and writes."""
        worker, child = eventually(self.victim)
        family = [worker, child][: self.random.choice([1, 2])]
        self.frozen.add(worker.pid)

        def signal_all(action):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, action)()

        def thaw():
            signal_all("resume")
            self.frozen.discard(worker.pid)

        signal_all("suspend")
        self.thaws.append(threading.Timer(3 * LEASE, thaw))
        self.thaws[-1].start()

    def kill_api(self):
        """In the middle of a request, which is then sent again."""
        threading.Timer(self.random.uniform(0, 0.05), self.processes[0].kill).start()

    def restart_redis(self):
        self.redis.close()
        time.sleep(self.random.uniform(0, 2))
        self.redis.enter_context(redis_server(self.redis_port))

    def flush_redis(self):
        redis.Redis("127.0.0.1", self.redis_port).flushall()

    def restart_postgres(self):
        self.postgres.stop(abruptly=self.random.random() < 0.5)
        time.sleep(self.random.uniform(0, 1.5 * LEASE))
        self.postgres.start()

    def fill_disk(self):
        """The artifact store's, for a few seconds. Its space is taken again as it is freed."""
        filler, end = self.disk / f"filler-{len(self.thaws)}", self.random.uniform(1, 4)

        def hog():
            deadline = time.monotonic() + end
            with filler.open("ab", buffering=0) as file:
                while time.monotonic() < deadline:
                    with suppress(OSError):
                        size = os.fstat(file.fileno()).st_size
                        os.posix_fallocate(file.fileno(), size, shutil.disk_usage(filler).free)
                    time.sleep(0.02)
            filler.unlink()

        self.thaws.append(threading.Thread(target=hog))
        self.thaws[-1].start()

    def back_up(self):
        """While the work and the faults go on."""
        self.backups.append(self.operator.submit(self.restored, len(self.backups)))

    def restored(self, number):
        """What a new backup restores, or None if it failed and `restore` refuses it."""
        saved, home = (self.commands.folder / f"{name}-{number}" for name in ("backup", "restored"))
        backup = self.commands.run("backup", saved)
        # Only a restart of the database excuses it.
        assert not backup.returncode or "database cannot be used" in backup.stderr, backup.stderr
        elsewhere = {f"SHIFTPROOF_{name}_URL": "" for name in ("DATABASE", "BROKER", "ARTIFACTS")}
        restore = self.commands.run("restore", saved, SHIFTPROOF_HOME=str(home), **elsewhere)
        assert bool(backup.returncode) == bool(restore.returncode), backup.stderr + restore.stderr
        try:
            with closing(Database((settings := Settings(home=home)).database_url)) as database:
                return None if backup.returncode else contents(database, settings)
        finally:
            for folder in (saved, home):
                shutil.rmtree(folder, ignore_errors=True)
