"""`import`: read a DomainBed sweep, and print its tables."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from shiftproof.cli.output.terminal import say
from shiftproof.core.errors import InputError
from shiftproof.store.settings import load_settings


def import_sweep(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="DomainBed's output folder, or one results.jsonl.")
    ],
    name: Annotated[str | None, typer.Option(help="By default, the folder's.")] = None,
) -> None:
    """Import a DomainBed sweep as an experiment, and print its tables as DomainBed would."""
    from shiftproof.cli.local.embedded import connect

    if not folder.exists():
        raise InputError(f"{folder} does not exist. Give DomainBed's output folder.")
    with connect(load_settings()) as client:
        try:
            done = client.import_sweep(folder, name=name)
        except FileNotFoundError as error:
            raise InputError(str(error)) from None
        verb = "Updated" if done["replaced"] else "Imported as"
        say(
            f"{verb} experiment {done['experiment_id']}. "
            f"Runs read: {done['trainings']:,}. Result rows: {done['rows']:,}."
        )
        for note in done["notes"]:
            say(note)
        tables = client.table(experiment_id=done["experiment_id"], spread="population_sem")
    sys.stdout.buffer.write(tables.encode())
    sys.stdout.flush()
