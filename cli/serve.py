"""`serve`: the API, and a worker for each device."""

from shiftproof.cli.parts import Host, Port, listen, serve_api
from shiftproof.store.settings import load_settings


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Migrate, then run the API and one worker for each device. Needs no other server."""
    from shiftproof.cli.embedded import prepare
    from shiftproof.cli.workers import LocalWorkers, interrupt_on_termination

    interrupt_on_termination()
    settings = load_settings()
    workers = LocalWorkers(settings)
    with listen(host, port) as listener:
        prepare(settings)
        with workers:
            serve_api(settings, listener)
