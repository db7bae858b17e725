"""`data`: see which datasets there are, get them or add your own, and check them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.options import column
from shiftproof.cli.output.terminal import out, printable, say
from shiftproof.cli.output.verify import one_line, report, whereabouts
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.catalogue.scanners.published_counts import compare
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.text.names import match, normalise_name
from shiftproof.store.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="List, fetch, add, verify and remove datasets.")

Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(DATASETS.built_in)}.")]


@app.command("list")
def list_datasets() -> None:
    """Show each dataset, its domains, and whether the service has it."""
    from shiftproof.cli.local.embedded import connect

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
            help="An archive, a mirror's Parquet file or a folder that you got by hand, in place "
            "of the download. Repeatable.",
        ),
    ] = None,
) -> None:
    """Download a dataset into this machine's SHIFTPROOF_DATA."""
    from shiftproof.cli.fetch.install import install

    entry = DATASETS[name]
    contents = install(entry, load_settings().data, sources or ())
    differences = [finding for finding in compare(entry, contents) if finding.differs]
    for line in (*whereabouts(entry, contents), *report(entry, contents, differences)):
        say(line)


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="What specs will call it.")],
    path: Annotated[
        Path,
        typer.Argument(
            help="Folders laid out as domain/class/image or class/image; a CSV or .xlsx manifest; "
            "`path label` lists; Parquet; or a zip or tar file of any of those."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the dataset as JSON.")] = False,
    label_column: Annotated[str | None, column("class")] = None,
    domain_column: Annotated[str | None, column("domain")] = None,
    group_column: Annotated[str | None, column("group, such as its patient")] = None,
) -> None:
    """Register your own images. The service keeps a copy of them."""
    from shiftproof.cli.register_dataset import described, next_steps, register
    from shiftproof.core.ingest.manifests.columns import ColumnChoice

    columns = ColumnChoice(label_column, domain_column, group_column)
    dataset = register(load_settings(), name, path, columns)
    if as_json:
        print(json.dumps(dataset, indent=1))
    else:
        _print([*described(dataset), "", *next_steps(dataset)])


@app.command()
def remove(name: Annotated[str, typer.Argument(help="A dataset that was added.")]) -> None:
    """Delete the service's copy of a dataset. Its results and models stay."""
    from shiftproof.cli.local.embedded import connect, own_database
    from shiftproof.worker.supervisor.local_datasets import drop_stale_copies

    settings = load_settings()
    with connect(settings) as client:
        client.remove_dataset(name)
    if settings.url is None:  # there may be no worker to do it
        with own_database(settings, "data remove") as database:
            drop_stale_copies(database, settings.cache)
    say(f"Removed {name}. Its results and models are kept.")


@app.command()
def verify(name: Annotated[str, typer.Argument(help="A dataset in `data list`.")]) -> None:
    """Compare this machine's copy with what was published, or a registered one's checksum."""
    if normalise_name(name) not in map(normalise_name, DATASETS.names):
        _verify_registered(name)
        return
    entry = DATASETS[name]
    try:
        contents = scan(entry, load_settings().data)
    except InputError as error:  # the answer to a sound question, so not the status of bad input
        raise ShiftproofError(one_line(str(error))) from error
    findings = list(compare(entry, contents))
    for line in (*whereabouts(entry, contents), *report(entry, contents, findings)):
        out.print(line, soft_wrap=True)
    if any(finding.differs for finding in findings):
        raise typer.Exit(1)


def _verify_registered(name: str) -> None:
    from shiftproof.cli.local.embedded import connect
    from shiftproof.cli.register_dataset import described

    with connect(load_settings()) as client:
        names = [each["name"] for each in client.datasets()]
        dataset = client.verify_dataset(match("dataset", name, names))
    _print([*described(dataset), dataset["problem"] or "The stored copy is as it was added."])
    if not dataset["available"]:
        raise typer.Exit(1)


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        out.print(one_line(line), soft_wrap=True)
