"""`report`: write an experiment's report to a file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.output.terminal import say
from shiftproof.core.errors import InputError
from shiftproof.store.settings import load_settings


def report(
    experiment_id: Annotated[str, typer.Argument(metavar="ID", help="The experiment.")],
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where to write it, or - for standard output.",
            show_default="report-ID.html",
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML file that answers the four questions from an experiment."""
    from shiftproof.cli.local.embedded import connect

    if output is not None and output.is_dir():
        raise InputError(f"{output} is a folder. Name a file, such as {output / 'report.html'}.")
    if output is not None and not output.parent.is_dir():
        raise InputError(
            f"There is no folder {output.parent}. Make it, or choose another --output."
        )
    with connect(load_settings()) as client:
        content = client.report(experiment_id).encode()
    if output == Path("-"):
        sys.stdout.buffer.write(content)
        return
    output = output or Path(f"report-{experiment_id}.html")
    output.write_bytes(content)
    say(f"Wrote {output}.")
