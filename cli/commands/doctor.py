"""`doctor`: check this host's part of the service, and say how to mend what is wrong."""

import json
from typing import Annotated

import typer

from shiftproof.cli.output.terminal import out, printable
from shiftproof.store.settings import load_settings

_STYLES = {"ok": "", "warning": "yellow", "failed": "red"}


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    checksums: Annotated[
        bool, typer.Option("--checksums", help="Read every stored file, to find damaged ones.")
    ] = False,
) -> None:
    """Check the database, broker, artifacts, device, data and workers. It changes nothing."""
    from shiftproof.cli.doctor_checks import findings

    found = []
    for finding in findings(load_settings(), checksums=checksums):
        found.append(finding)
        if not as_json:
            line = f"{finding.status:<8}{finding.check:<10} {printable(finding.detail)}"
            out.print(line, style=_STYLES[finding.status], soft_wrap=True)
    if as_json:
        print(json.dumps([finding._asdict() for finding in found], indent=1))
    if any(finding.status == "failed" for finding in found):
        raise typer.Exit(1)
