"""`api`, `worker` and `migrate`: the service's parts, for a deployment."""

import socket
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy.exc import OperationalError

from shiftproof.cli.terminal import say
from shiftproof.core.errors import ShiftproofError
from shiftproof.store.database import Database, explain
from shiftproof.store.settings import Settings, load_settings
from shiftproof.worker.logs import configure_logging

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")]


def api(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve the API alone."""
    from shiftproof.store.schema import require_current

    settings = load_settings()
    with closing(Database(settings.database_url)) as database:
        try:
            require_current(database)
        except OperationalError as error:  # it may yet come up; until then /readyz says no
            say(explain(error))
    with listen(host, port) as listener:
        serve_api(settings, listener)


def worker(
    heartbeat_file: Annotated[
        Path | None,
        typer.Option(help="Touch this file every few seconds while the database answers."),
    ] = None,
) -> None:
    """Run one worker, on the first visible GPU or else the CPU."""
    from shiftproof.worker.app import run_worker

    raise typer.Exit(run_worker(load_settings(), heartbeat_file))


def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    from shiftproof.cli.embedded import prepare

    prepare(load_settings())
    say("The database is up to date.")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ShiftproofError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another with --port or --host."
        ) from error


def serve_api(settings: Settings, listener: socket.socket) -> None:
    import uvicorn

    from shiftproof.api.app import create_app

    configure_logging()
    app = create_app(settings)
    host, port = listener.getsockname()[:2]
    if not ip_address(host).is_loopback:
        say("Warning: the API has no access control. Whoever can reach this port can use it.")
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    say(f"shiftproof is at {url} (API reference: {url}/docs). Ctrl-C stops it.")
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])
