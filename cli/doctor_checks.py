"""What `doctor` looks at."""

import platform
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rich.filesize import decimal
from sqlalchemy.exc import DBAPIError

from shiftproof.client import Client, ServiceError
from shiftproof.core.catalogue import plugins
from shiftproof.core.errors import InputError, ShiftproofError, cure, operator_command
from shiftproof.store.access import tokens
from shiftproof.store.artifacts import ownership, references
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.datasets import queries as datasets
from shiftproof.store.db.database import DAMAGE_CURE, Database, explain
from shiftproof.store.db.migration import require_current
from shiftproof.store.queue import workers
from shiftproof.store.queue.broker import Broker
from shiftproof.store.queue.stats import queue_stats
from shiftproof.store.redaction import redact
from shiftproof.store.settings import Settings
from shiftproof.worker.supervisor.child_process import START_SECONDS, ChildProcess
from shiftproof.worker.supervisor.gpus import devices
from shiftproof.worker.supervisor.local_datasets import LocalDatasets
from shiftproof.worker.supervisor.supervise import describe_exit

Status = Literal["ok", "warning", "failed"]
Verdict = tuple[Status, str]

_LITTLE_SPACE, _NO_SPACE = 2 * 10**9, 10**6
_SAFE_SQLITE = (3, 51, 3)


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str


def findings(settings: Settings, *, checksums: bool = False) -> Iterator[Finding]:
    release = f"shiftproof {version('shiftproof')} on Python {platform.python_version()}"
    yield Finding("version", "ok", release)
    if settings.url is not None:
        if checksums:
            raise InputError(
                "--checksums reads the artifact store. Run it on the service's host, with "
                "SHIFTPROOF_URL unset."
            )
        yield _checked("service", _service, settings)
        return
    yield (database := _checked("database", _database, settings))
    checks: dict[str, Callable[[Settings], Verdict]] = {
        "broker": _broker,
        "artifacts": _artifacts,
        "disk": _disk,
        "data": _data,
    }
    checks |= {"plug-ins": _plugins, "device": _device}
    if database.status != "failed" and not _unborn(settings):
        checks |= {"files": partial(_files, checksums=checksums), "owner": _owner}
        checks |= {"datasets": _datasets, "workers": _workers, "queue": _queue, "access": _access}
    for name, check in checks.items():
        yield _checked(name, check, settings)


def _checked(name: str, check: Callable[[Settings], Verdict], settings: Settings) -> Finding:
    try:
        status, detail = check(settings)
    except DBAPIError as error:
        status, detail = "failed", explain(error)
    except (ShiftproofError, ServiceError, OSError) as error:
        status, detail = "failed", str(error)
    return Finding(name, status, redact(detail))


def _service(settings: Settings) -> Verdict:
    with Client(str(settings.url), token=settings.token) as client:
        found = client.workers()
        client.require_ready()
    status, detail = _of_workers(found)
    return status, f"It answers, and lets us in. {detail}"


def _unborn(settings: Settings) -> bool:
    with closing(Database(settings.database_url)) as database:
        return database.is_absent


def _database(settings: Settings) -> Verdict:
    if _unborn(settings):
        return "ok", "SQLite; the first `shiftproof serve` or `shiftproof run` will create it."
    with closing(Database(settings.database_url)) as database:
        require_current(database)
        release = ".".join(map(str, database.engine.dialect.server_version_info or ()))
        if database.file is None:
            return "ok", f"Postgres {release}, with the current schema."
        with database.read() as connection:
            damage = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
    if damage != "ok":
        return "failed", f"The SQLite file is damaged: {damage}. {DAMAGE_CURE}"
    if sqlite3.sqlite_version_info < _SAFE_SQLITE:
        return "warning", (
            f"SQLite {release} is sound, but releases before 3.51.3 have a rare fault that can "
            "corrupt a busy file. For weeks of work, use Postgres or a newer SQLite."
        )
    return "ok", f"SQLite {release}, with the current schema."


def _broker(settings: Settings) -> Verdict:
    with closing(Broker(settings.broker_url)) as broker:
        if broker.declare_queue():
            return "ok", "It answers."
    check = cure("Check SHIFTPROOF_BROKER_URL", compose="See `docker compose logs redis`")
    return "failed", f"It does not answer, so runs start late. {check}."


def _artifacts(settings: Settings) -> Verdict:
    artifacts = Artifacts(settings.artifacts_url)
    artifacts.require_writable()
    return "ok", f"{artifacts.folder or 'The store'} can be written."


def _files(settings: Settings, checksums: bool) -> Verdict:
    artifacts = Artifacts(settings.artifacts_url)
    with closing(Database(settings.database_url)) as database:
        ownership.require_mounted(artifacts, named := references.named(database))
        lost = references.lost(database, artifacts, checksums=checksums)
    if not lost:
        state = "there, with its checksum" if checksums else "there"
        return "ok", f"Each file that the database names is {state}: {len(named):,} in all."
    if all(name.startswith("checkpoints/") for name in lost):
        return "warning", f"Lost checkpoints: {len(lost):,}. That work will start again."
    return "failed", references.loss_notice(lost)


def _owner(settings: Settings) -> Verdict:
    with closing(Database(settings.database_url)) as database:
        others = ownership.other_owners(database, Artifacts(settings.artifacts_url))
    if others:
        return "warning", ownership.sharing_notice(others)
    return "ok", "No other database uses the artifact store."


def _datasets(settings: Settings) -> Verdict:
    with closing(Database(settings.database_url)) as database:
        names = datasets.with_unread_columns(database)
    if names:
        return "warning", (
            "Added by a release that ignored a manifest's group and split columns: "
            f"{', '.join(names)}. `shiftproof data add` each again, under the same name."
        )
    return "ok", "No registered dataset needs to be added again."


def _disk(settings: Settings) -> Verdict:
    folders = [settings.home, Artifacts(settings.artifacts_url).folder or settings.home]
    free, folder = min((_free_space(folder), folder) for folder in folders)
    detail = f"{decimal(free)} free in {folder}."
    if free >= _LITTLE_SPACE:
        return "ok", detail
    detail = f"Only {detail} Try `{operator_command('clean')}`."
    return "failed" if free < _NO_SPACE else "warning", detail


def _free_space(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free


def _data(settings: Settings) -> Verdict:
    (holdings := LocalDatasets(settings.data)).refresh()
    return "ok", f"This host has {', '.join(holdings.summaries)}; it looks in {settings.data}."


def _plugins(settings: Settings) -> Verdict:
    if problems := plugins.problems():
        return "warning", " ".join(problems)
    found = [
        f"{kind} {entry.name}" for kind in plugins.REGISTRIES for entry in plugins.plugged_in(kind)
    ]
    return "ok", f"Loaded: {', '.join(found) or 'none'}."


def _device(settings: Settings) -> Verdict:
    if find_spec("torch") is None:
        return "warning", cure(
            "torch is not installed, so this host can serve the API but do no run.",
            compose=f"For the GPUs, run `{operator_command('doctor', service='worker')}`.",
        )
    names = []
    for visible in devices(settings.device).values():
        environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        with closing(ChildProcess("doctor", environment, probe=True)) as runner:
            any(runner.wait(1) for _ in range(START_SECONDS))
        if runner.device is None:
            return "failed", runner.problem or describe_exit(runner.process.returncode)
        names.append(runner.device)
    return "ok", f"torch {version('torch')} computes on {', '.join(names)}."


def _workers(settings: Settings) -> Verdict:
    with closing(Database(settings.database_url)) as database:
        return _of_workers([vars(worker) for worker in workers.listed(database)])


def _of_workers(found: Sequence[dict[str, Any]]) -> Verdict:
    if not found:
        start = cure("`shiftproof serve` or `worker`", compose="`docker compose start worker`")
        return "warning", f"No worker is running. {start} starts them."
    counts = Counter(worker["status"] for worker in found)
    detail = f"Workers: {', '.join(f'{count} {status}' for status, count in counts.items())}."
    ailing = [
        f" {worker['host']} {worker['place']}: {worker['problem'] or 'it has stopped reporting.'}"
        for worker in found
        if worker["status"] not in workers.LIVE
    ]
    return "warning" if ailing else "ok", detail + "".join(ailing)


def _queue(settings: Settings) -> Verdict:
    with closing(Database(settings.database_url)) as database:
        counted, served = queue_stats(database), workers.served_datasets(database)
    detail = "{queued:,} queued, {running:,} running, {failed:,} failed.".format_map(counted.runs)
    if stranded := sorted(counted.queued_by_dataset.keys() - served.keys()):
        return "warning", f"{detail} No running worker has {', '.join(stranded)}."
    return "ok", detail


def _access(settings: Settings) -> Verdict:
    with closing(Database(settings.database_url)) as database:
        made = tokens.listed(database)
    if not made:
        return "ok", "No token has been made, so the API is for this host alone."
    if valid := sum(row["revoked_at"] is None for row in made):
        return "ok", f"A token is needed; valid ones: {valid}."
    create = operator_command("token create NAME")
    return "warning", f"Every token is revoked. `{create}` makes one."
