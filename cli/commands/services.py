"""`api`, `worker` and `migrate`: the service's parts, for a deployment."""

import gc
import logging
import socket
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from sqlalchemy.exc import OperationalError

from shiftproof.cli.output.terminal import say
from shiftproof.core.errors import InputError, ShiftproofError, operator_command
from shiftproof.store.access import tokens
from shiftproof.store.db.database import Database, explain
from shiftproof.store.settings import Settings, load_settings
from shiftproof.worker.logs import configure_logging

if TYPE_CHECKING:
    from shiftproof.api.auth import Access

log = logging.getLogger(__name__)

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")]
RequireToken = Annotated[
    bool, typer.Option("--require-token", help="Refuse everyone until a token is made.")
]
AllowAnonymous = Annotated[
    bool,
    typer.Option(
        "--allow-anonymous",
        help="Listen beyond loopback with no token: anyone can post and delete.",
    ),
]


def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    require_token: RequireToken = False,
    allow_anonymous: AllowAnonymous = False,
) -> None:
    """Serve the API alone."""
    from shiftproof.store.db.migration import require_current

    settings = load_settings()
    configure_logging(settings.log_format)
    with closing(Database(settings.database_url)) as database:
        try:
            require_current(database)
        except OperationalError as error:  # it may yet come up; until then /readyz says no
            log.warning(explain(error))
    with listen(host, port) as listener:
        serve_api(
            settings, listener, choose_access(settings, listener, require_token, allow_anonymous)
        )


def worker(
    heartbeat_file: Annotated[
        Path | None,
        typer.Option(help="Touch this file every few seconds while the database answers."),
    ] = None,
    until_idle: Annotated[
        bool,
        typer.Option(
            "--until-idle",
            help="Exit with 0 once nothing is left for it to do, or with 75 if it stops sooner.",
        ),
    ] = False,
) -> None:
    """Take runs on each visible GPU, or else on the CPU.

    SIGTERM, SIGUSR1 or Ctrl-C hands its runs back to the queue, with their checkpoints.
    """
    from shiftproof.worker.supervisor.app import run_worker

    raise typer.Exit(run_worker(load_settings(), heartbeat_file, until_idle=until_idle))


def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    from shiftproof.cli.local.embedded import prepare

    prepare(load_settings())
    say("The database is up to date.")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        raise ShiftproofError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another with --port or --host."
        ) from error


def choose_access(
    settings: Settings, listener: socket.socket, require_token: bool, allow_anonymous: bool
) -> "Access":
    from shiftproof.api.auth import Access

    if require_token and allow_anonymous:
        raise InputError("--require-token and --allow-anonymous contradict each other. Give one.")
    host = listener.getsockname()[0]
    exposed = not ip_address(host).is_loopback
    if not (exposed or require_token):
        return Access.OPEN_AT_FIRST
    try:
        with closing(Database(settings.database_url)) as database:
            protected = tokens.ever_made(database)
    except OperationalError:  # it may yet come up, and until then nobody is let in
        return Access.OPEN_AT_FIRST if allow_anonymous else Access.TOKENS_ONLY
    if protected:
        return Access.TOKENS_ONLY
    if require_token:
        create = operator_command("token create NAME")
        log.warning("Every request is refused until `%s` has made a token.", create)
        return Access.TOKENS_ONLY
    if allow_anonymous:
        log.warning("There is no token, so whoever can reach this port can post and delete.")
        return Access.OPEN_AT_FIRST
    raise InputError(
        f"{host} can be reached from other machines, and there is no token. Make one with "
        "`shiftproof token create NAME`, or pass --allow-anonymous to let anyone in."
    )


def serve_api(settings: Settings, listener: socket.socket, access: "Access") -> None:
    import uvicorn

    from shiftproof.api.app import create_app
    from shiftproof.api.http_protocol import ProblemProtocol
    from shiftproof.cli.local.renderer import LONGEST_REQUEST_HEAD, RendererProcess

    renderer = RendererProcess()
    app = create_app(settings, access, renderer)
    # A large grid makes many objects and no cycles, so frequent collections only slow it.
    gc.freeze()
    gc.set_threshold(50_000)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    log.info("shiftproof is at %s (API reference: %s/docs). Ctrl-C stops it.", url, url)
    config = uvicorn.Config(
        app,
        http=ProblemProtocol,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=5,
        h11_max_incomplete_event_size=LONGEST_REQUEST_HEAD,
    )
    with closing(renderer):
        uvicorn.Server(config).run([listener])
