"""`serve`: the API, and a worker for each device."""

from shiftproof.cli.commands.services import (
    AllowAnonymous,
    Host,
    Port,
    RequireToken,
    choose_access,
    listen,
    serve_api,
)
from shiftproof.store.settings import load_settings
from shiftproof.worker.logs import configure_logging


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    require_token: RequireToken = False,
    allow_anonymous: AllowAnonymous = False,
) -> None:
    """Migrate, then run the API and one worker for each device. Needs no other server."""
    from shiftproof.cli.local.embedded import prepare
    from shiftproof.cli.local.workers import LocalWorkers, interrupt_on_termination

    interrupt_on_termination()
    settings = load_settings()
    configure_logging(settings.log_format)
    workers = LocalWorkers(settings)
    with listen(host, port) as listener:
        prepare(settings)
        access = choose_access(settings, listener, require_token, allow_anonymous)
        with workers:
            serve_api(settings, listener, access)
