"""`run`: submit a spec, watch it, and print its results."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.output.progress import label, watch
from shiftproof.cli.output.sweeps import choices, plan_reuse
from shiftproof.cli.output.tables import print_envelopes, print_results
from shiftproof.cli.output.terminal import say
from shiftproof.cli.require_option import parse, parse_accepted
from shiftproof.cli.spec_files import read_spec
from shiftproof.client import ServiceError
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.text.numbers import counted
from shiftproof.store.settings import load_settings

NOT_MET = 3


def run(
    spec: Annotated[Path, typer.Argument(help="A JSON or YAML file, or - for standard input.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result rows as a JSON list.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the runs, and what they would reuse.")
    ] = False,
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help='Exit with 3 unless every such figure passes: "target.autoattack>=0.4", or '
            '"target.certified@0.5>=0.3" at one radius, or "target.pgd.balanced>=0.4" over the '
            "classes. Repeat it for several.",
        ),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE", help="Let a figure pass --require though this warning puts it in doubt."
        ),
    ] = None,
) -> None:
    """Run a spec and print its results. Ctrl-C cancels it.

    With no SHIFTPROOF_URL, it brings its own service for as long as that takes.
    """
    from shiftproof.cli.local.embedded import connect
    from shiftproof.cli.local.workers import LocalWorkers, interrupt_on_termination

    settings, document = load_settings(), read_spec(spec)
    requirements = list(map(parse, require or []))
    if (accepted := parse_accepted(accept or [])) and not requirements:
        raise InputError("--accept has no effect without --require. Add that, or leave it out.")
    if dry_run or requirements:
        with connect(settings) as client:
            planned = client.dry_run(document)
        for requirement in requirements:
            requirement.require_measured_by(planned["runs"])
    if dry_run:
        print(json.dumps(planned, indent=1) if as_json else "\n".join(plan_reuse(planned)))
        if requirements:
            say("The requirements fit this spec. A dry run does not judge them.")
        return
    workers = None
    if settings.url is None:
        workers = LocalWorkers(settings, settings.home / "worker.log")
    interrupt_on_termination()
    with ExitStack() as stack:
        client = stack.enter_context(connect(settings))
        experiment = client.submit(document)
        try:
            say(f"Experiment {experiment['id']}: {counted(len(experiment['runs']), 'run')}.")
            if workers is not None:
                stack.enter_context(workers)
            for state in watch(client, experiment):
                experiment = state
                if workers is not None:
                    workers.require_working()
        except (KeyboardInterrupt, ShiftproofError):  # or its runs would hold up the next spec
            with suppress(ServiceError):
                client.cancel(experiment["id"])
                say("Cancelled. Finished models and evaluations are kept for the next time.")
            raise
        rows = client.results(experiment_id=experiment["id"])
        families = [] if as_json else client.certificates(experiment["id"])

    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        print_results(rows)
        print_envelopes(families)
    for line in choices(experiment):
        say(line)
    for each in experiment["runs"]:
        if each["status"] != "succeeded":
            say(
                f"{label(each)} {each['status']}" + (f": {each['error']}" if each["error"] else ".")
            )
    findings = [each.judge(experiment["runs"], rows, accepted) for each in requirements]
    for finding in findings:
        say("\n".join(finding.lines))
    if experiment["status"] != "succeeded":
        raise typer.Exit(1)
    if not all(finding.met for finding in findings):
        raise typer.Exit(NOT_MET)
