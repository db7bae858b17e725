"""`run`: submit a spec, watch it, and print its results."""

import json
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.output.progress import notice
from shiftproof.cli.output.sweeps import plan_reuse
from shiftproof.cli.output.terminal import say
from shiftproof.cli.run_spec import Accept, AsJson, Gate, Require, run_spec
from shiftproof.cli.spec_files import read_spec
from shiftproof.core.errors import InputError
from shiftproof.store.settings import load_settings


def run(
    spec: Annotated[Path, typer.Argument(help="A JSON or YAML file, or - for standard input.")],
    as_json: AsJson = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the runs, their reuse, room and time.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Only queue it, and print the experiment's id.")
    ] = False,
    require: Require = None,
    accept: Accept = None,
) -> None:
    """Run a spec and print its results. Ctrl-C cancels it.

    With no SHIFTPROOF_URL, it brings its own service for as long as that takes.
    """
    from shiftproof.cli.local.embedded import connect

    settings, document = load_settings(), read_spec(spec)
    gate = Gate.of(require, accept)
    if detach:
        if as_json or dry_run or gate.requirements:
            raise InputError("--detach only queues the spec. Leave out the other options, or it.")
        with connect(settings) as client:
            experiment = client.submit(document, runs=False)
        print(experiment["id"])
        say(f"Queued. `shiftproof experiments show` follows it. {notice(experiment)}".strip())
        return
    if dry_run or gate.requirements:
        with connect(settings) as client:
            planned = client.dry_run(document, all_runs=as_json or bool(gate.requirements))
        gate.require_measured_by(planned)
    if dry_run:
        print(json.dumps(planned, indent=1) if as_json else "\n".join(plan_reuse(planned)))
        if gate.requirements:
            say("The requirements fit this spec. A dry run does not judge them.")
        return
    finished = run_spec(settings, document, rows_only=as_json)
    finished.print(as_json=as_json)
    finished.conclude(gate)
