"""`backup` and `restore`."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import track

from shiftproof.cli.output.terminal import err, say
from shiftproof.core.errors import operator_command
from shiftproof.core.text.numbers import counted
from shiftproof.store.access import tokens
from shiftproof.store.artifacts import ownership
from shiftproof.store.artifacts.references import loss_notice
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.settings import load_settings

if TYPE_CHECKING:
    from shiftproof.store.backup.manifest import Manifest


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Copy the database and its artifacts into a folder. The service may keep running."""
    from shiftproof.cli.local.embedded import require_direct
    from shiftproof.store.backup.save import back_up

    require_direct(settings := load_settings(), "backup")
    with closing(Database(settings.database_url)) as database:  # as it is, and not migrated
        manifest = back_up(database, Artifacts(settings.artifacts_url), folder, _track)
    say(f"Backed up to {folder}: {_contents(manifest)}.")
    if manifest.lost:
        say(f"Error: The backup lacks what the store has lost. {loss_notice(manifest.lost)}")
        raise typer.Exit(1)


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `backup` made.")],
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Drop what the database has. Its tokens stay as they are."),
    ] = False,
    no_migrate: Annotated[
        bool,
        typer.Option("--no-migrate", help="Keep the backup's schema, to go back to its release."),
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on without the backup's damaged files.")
    ] = False,
) -> None:
    """Load a backup into an empty database, and put its files in the artifact store."""
    from shiftproof.cli.local.embedded import require_direct
    from shiftproof.store.backup.restore import Restorer

    require_direct(settings := load_settings(), "restore")
    artifacts = Artifacts(settings.artifacts_url)
    with closing(Database(settings.database_url)) as database:
        restorer = Restorer(database, artifacts, replace, not no_migrate, skip_damaged, _track)
        manifest, lost = restorer.restore(folder)
        taken = f"{manifest.created_at:%Y-%m-%d %H:%M} UTC"
        say(f"Restored the backup of {taken}: {_contents(manifest)}.")
        if not no_migrate:
            _report_access(database, artifacts)
    if lost:
        say(f"Error: Not everything could be restored. {loss_notice(lost)}")
        raise typer.Exit(1)


def _report_access(database: Database, artifacts: Artifacts) -> None:
    if valid := [row["name"] for row in tokens.listed(database) if row["revoked_at"] is None]:
        revoke = operator_command("token revoke")
        say(f"These tokens are valid: {', '.join(valid)}. `{revoke}` ends one.")
    if others := ownership.other_owners(database, artifacts):
        say(ownership.sharing_notice(others))


def _contents(manifest: "Manifest") -> str:
    counts = {
        "experiment": manifest.tables["experiments"].rows,
        "result row": manifest.tables["results"].rows,
        "file": len(manifest.files),
    }
    return ", ".join(counted(count, what) for what, count in counts.items())


def _track(names: list[str]) -> Iterable[str]:
    return track(names, "Files", console=err, transient=True, disable=not err.is_terminal)
