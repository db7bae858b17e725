"""The entry point: it gathers the commands, and prints foreseen errors without a traceback."""

import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer
from sqlalchemy.exc import DBAPIError

from shiftproof.cli.commands import (
    audit,
    backup,
    bench,
    clean,
    compare,
    data,
    doctor,
    experiments,
    import_sweep,
    model,
    report,
    results,
    run,
    serve,
    services,
    tokens,
)
from shiftproof.cli.output.terminal import say
from shiftproof.client import ServiceError
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.store.db.database import explain
from shiftproof.store.redaction import redact

FAILED = 1
BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(audit.audit, run.run, serve.serve, services.api, services.worker, services.migrate),
    *(results.results, results.table, compare.compare, report.report),
    *(doctor.doctor, clean.clean, backup.backup, backup.restore, bench.bench),
):
    app.command()(command)
app.add_typer(experiments.app, name="experiments")
app.add_typer(data.app, name="data")
app.add_typer(model.app, name="model")
app.command("import")(import_sweep.import_sweep)
app.add_typer(tokens.app, name="token")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("shiftproof"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Does a model's robustness survive a domain it has never seen?"""


def main() -> None:
    try:
        app()
    except (ShiftproofError, ServiceError, OSError) as error:
        say(f"Error: {redact(str(error))}")
        refused = isinstance(error, ServiceError) and error.status in (413, 422)
        sys.exit(BAD_INPUT if refused or isinstance(error, InputError) else FAILED)
    except DBAPIError as error:
        say(f"Error: {explain(error)}")
        sys.exit(FAILED)
    except Exception:  # a library's own message may quote a URL with its password
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(FAILED)
