"""`clean`: free the space of artifacts that nothing refers to."""

from datetime import timedelta
from typing import Annotated

import typer
from rich.filesize import decimal

from shiftproof.cli.output.terminal import say
from shiftproof.core.errors import InputError
from shiftproof.core.text.numbers import counted
from shiftproof.store.settings import load_settings

_CENTURY_HOURS = 876_000


def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the files.")] = False,
    models: Annotated[
        bool,
        typer.Option("--models", help="Also trained models that no experiment uses."),
    ] = False,
    older_than: Annotated[
        float, typer.Option(metavar="HOURS", help="Spare younger files. Use 0 only when idle.")
    ] = 24,
    adopt: Annotated[
        bool,
        typer.Option(
            "--adopt",
            help="Make the store this database's alone, and remove what only others refer to.",
        ),
    ] = False,
) -> None:
    """Remove artifacts that nothing refers to, and checkpoints that no run will go on from."""
    from shiftproof.cli.local.embedded import own_database
    from shiftproof.store.artifacts.storage import Artifacts
    from shiftproof.store.cleanup import Cleaner

    if not 0 <= older_than <= _CENTURY_HOURS:
        raise InputError(f"--older-than takes hours, from 0 to {_CENTURY_HOURS:,}.")
    settings = load_settings()
    with own_database(settings, "clean") as database:
        artifacts = Artifacts(settings.artifacts_url)
        cleaner = Cleaner(database, artifacts, timedelta(hours=older_than), models, adopt)
        files = cleaner.find() if dry_run else cleaner.remove()
    for file in files:
        print(file.name)
    size = decimal(sum(file.size for file in files))
    verb = "Would remove" if dry_run else "Removed"
    say(f"{verb} {counted(len(files), 'file')} older than {older_than:g} h: {size}.")
