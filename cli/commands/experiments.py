"""`experiments`: see what has been posted, and cancel, retry or delete it."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import typer

from shiftproof.cli.output.progress import label, notice
from shiftproof.cli.output.tables import new_table, print_table
from shiftproof.cli.output.terminal import out, printable, say
from shiftproof.client import Client
from shiftproof.client.connection import Document
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import quoted
from shiftproof.core.text.numbers import counted, duration
from shiftproof.spec.titles import title
from shiftproof.store.db.tables import UNFINISHED
from shiftproof.store.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="List, show, cancel, retry and delete experiments.")


def _id(typed: str) -> str:
    if not typed.strip().isalnum():
        raise InputError(f"{quoted(typed)} is no id. `shiftproof experiments list` shows them.")
    return typed.strip().lower()


Id = Annotated[str, typer.Argument(metavar="ID", callback=_id, help="As `list` shows it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]

_RUNS_SHOWN = 20


@app.command("list")
def list_experiments(
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Only those that are queued or running.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the experiments, newest first."""
    with _connected() as client:
        found = client.experiments(unfinished=unfinished, limit=limit + 1)
    if as_json:
        print(json.dumps(found[:limit], indent=1))
    elif not found:
        say("None is unfinished." if unfinished else "There is none. `shiftproof run` posts one.")
    else:
        table = new_table("id", "posted", "status", "runs", "left", "name")
        for each in found[:limit]:
            cells = (each["id"], _posted(each), each["status"], _counts(each), _left(each))
            table.add_row(*cells, printable(title(each["spec"])))
        print_table("Experiments", table)
    if len(found) > limit:
        say("There are older ones, which a higher --limit lists.")


@app.command()
def show(experiment_id: Id, as_json: AsJson = False) -> None:
    """Show an experiment's progress, what is running, and why any run failed."""
    with _connected() as client:
        found = client.experiment(experiment_id, runs=as_json)
        lines = [json.dumps(found, indent=1)] if as_json else list(_described(client, found))
    for line in lines:
        out.print(printable(line), soft_wrap=True)


@app.command()
def cancel(experiment_id: Id) -> None:
    """Stop its unfinished runs. Finished ones keep their results."""
    with _connected() as client:
        before = client.experiment(experiment_id, runs=False)
        after = client.cancel(before["id"], runs=False)
    if count := after["counts"]["cancelled"] - before["counts"]["cancelled"]:
        say(f"Cancelled {counted(count, 'run')}. Posting the spec again does only what is missing.")
    else:
        say(f"Nothing was cancelled: it had ended, with {_counts(after)}.")


@app.command()
def retry(experiment_id: Id) -> None:
    """Queue its failed runs again."""
    with _connected() as client:
        before = client.experiment(experiment_id, runs=False)
        after = client.retry(before["id"], runs=False)
    if count := before["counts"]["failed"]:
        say(f"Queued {counted(count, 'failed run')} again. {notice(after)}".strip())
    else:
        cure = " To go on with the cancelled runs, post the spec again."
        say("No run has failed." + cure * bool(after["counts"]["cancelled"]))


@app.command()
def delete(
    experiment_id: Id,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Stop it, and remove it with its result rows. Its models stay for reuse."""
    with _connected() as client:
        found = client.experiment(experiment_id, runs=False)
        if not yes and not sys.stdin.isatty():
            raise InputError("Deleting removes the experiment's results. To go ahead, add --yes.")
        named = printable(f"{title(found['spec'])} ({_counts(found)})")
        if yes or typer.confirm(f"Delete {named}, with its results?", abort=True, err=True):
            client.delete(found["id"])
    say(f"Deleted {named}.")


@contextmanager
def _connected() -> Iterator[Client]:
    from shiftproof.cli.local.embedded import connect

    with connect(load_settings()) as client:
        yield client


def _described(client: Client, found: Document) -> Iterator[str]:
    yield f"{title(found['spec'])} ({found['id']}), posted {_posted(found)}: {found['status']}"
    yield f"Runs: {_counts(found)}."
    if found["status"] in UNFINISHED:
        left = _left(found) and f", with about {_left(found)} left"
        yield f"It is {int(100 * found['progress'])} % done{left}. {notice(found)}".strip()
    for status in ("running", "failed"):
        runs = client.runs(found["id"], status=status, limit=_RUNS_SHOWN)
        for run in runs:
            state = run["error"] or f"{run['stage']} ({int(100 * run['progress'])} %)"
            yield f"  {status} {run['id']}: {run['dataset']}, {label(run)}: {state}"
        if len(runs) == _RUNS_SHOWN < found["counts"][status]:
            yield f"  … and {found['counts'][status] - _RUNS_SHOWN:,} more, which --json lists."
    if found["counts"]["succeeded"]:
        yield f"For its results: shiftproof table {found['id']}"


def _counts(experiment: Document) -> str:
    return ", ".join(f"{n:,} {status}" for status, n in experiment["counts"].items() if n)


def _left(experiment: Document) -> str:
    return "" if experiment["seconds_left"] is None else duration(experiment["seconds_left"])


def _posted(experiment: Document) -> str:
    return f"{datetime.fromisoformat(experiment['created_at']).astimezone():%Y-%m-%d %H:%M}"
