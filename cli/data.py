"""`data`: see which datasets there are, and get them."""

from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.terminal import out, printable, say
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.store.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="List and fetch datasets.")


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
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(DATASETS.names)}.")],
    archive: Annotated[
        Path | None,
        typer.Option(
            "--from", exists=True, dir_okay=False, help="A zip or tar file that you got by hand."
        ),
    ] = None,
) -> None:
    """Download a dataset into this machine's SHIFTPROOF_DATA."""
    from shiftproof.cli.install import install

    contents = install(DATASETS[name], load_settings().data, archive)
    where = f"in {contents.location}" if contents.location else "built in"
    say(f"{DATASETS[name].name} is {where}, with {sum(contents.domains.values()):,} images.")
