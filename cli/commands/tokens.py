"""`token`: make, list and revoke the service's tokens."""

from typing import Annotated

import typer

from shiftproof.cli.output.tables import new_table, print_table
from shiftproof.cli.output.terminal import say
from shiftproof.core.errors import operator_command
from shiftproof.store.access import tokens
from shiftproof.store.settings import load_settings

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke tokens, on the service's host.")

Name = Annotated[str, typer.Argument(help="Whose it is, or what it is for.")]


@app.command()
def create(
    name: Name,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="It cannot post, cancel, retry or delete.")
    ] = False,
) -> None:
    """Print a new token. From the first one on, the service answers nobody without."""
    from shiftproof.cli.local.embedded import own_database

    with own_database(load_settings(), "token") as database:
        print(tokens.create(database, name, may_write=not read_only))
    say("Keep it now, since only its hash is stored. The command reads it from SHIFTPROOF_TOKEN.")


@app.command("list")
def list_tokens() -> None:
    """Show each token's name and rights."""
    from shiftproof.cli.local.embedded import own_database

    with own_database(load_settings(), "token") as database:
        rows = tokens.listed(database)
    if not rows:
        say(f"There is no token. `{operator_command('token create NAME')}` makes one.")
        return
    table = new_table()
    for column in ("name", "rights", "made", "revoked"):
        table.add_column(column)
    for row in rows:
        days = (
            f"{row[name]:%Y-%m-%d}" if row[name] else "" for name in ("created_at", "revoked_at")
        )
        table.add_row(row["name"], "read-write" if row["may_write"] else "read-only", *days)
    print_table("Tokens", table)


@app.command()
def revoke(name: Name) -> None:
    """Refuse this token from now on."""
    from shiftproof.cli.local.embedded import own_database

    with own_database(load_settings(), "token") as database:
        tokens.revoke(database, name)
    say(f"The token {name} is revoked.")
