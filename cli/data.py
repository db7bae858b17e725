"""`data`: see which datasets there are, get them, and check them."""

from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.terminal import out, printable, say
from shiftproof.cli.verify import one_line, report, whereabouts
from shiftproof.core.catalogue.comparison import compare
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import survey
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.store.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="List, fetch and verify datasets.")

Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(DATASETS.names)}.")]


@app.command("list")
def list_datasets() -> None:
    """Show each dataset, its domains, and whether the service has it."""
    from shiftproof.cli.embedded import connect

    with connect(load_settings()) as client:
        datasets = client.datasets()
    for dataset in datasets:
        state = "available" if dataset["available"] else "not available"
        out.print(f"{dataset['name']} ({state}): {dataset['description']}", style="bold")
        domains = ", ".join(f"{name} ({size:,})" for name, size in dataset["domains"].items())
        for line in (f"domains: {domains}", dataset["problem"], *dataset["warnings"]):
            if line:
                out.print(printable(f"  {line}"), soft_wrap=True)


@app.command()
def fetch(
    name: Name,
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            exists=True,
            help="A file or folder that you got by hand, in place of the download. Repeatable.",
        ),
    ] = None,
) -> None:
    """Download a dataset into this machine's SHIFTPROOF_DATA."""
    from shiftproof.cli.install import install

    entry = DATASETS[name]
    contents = install(entry, load_settings().data, sources or ())
    say(whereabouts(entry, contents))
    differences = [finding for finding in compare(entry, contents) if finding.differs]
    for line in report(entry, contents, differences):
        say(line)


@app.command()
def verify(name: Name) -> None:
    """Compare this machine's copy with the published domains, classes and counts."""
    entry = DATASETS[name]
    try:
        contents = survey(entry, load_settings().data)
    except InputError as error:  # the answer to a sound question, so not the status of bad input
        raise ShiftproofError(one_line(str(error))) from error
    findings = list(compare(entry, contents))
    for line in (whereabouts(entry, contents), *report(entry, contents, findings)):
        out.print(line, soft_wrap=True)
    if any(finding.differs for finding in findings):
        raise typer.Exit(1)
