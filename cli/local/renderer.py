"""The API's second process, which draws figures, builds tables and writes exports."""

import os
import secrets
import socket
import subprocess
import sys

from shiftproof.store.settings import load_settings
from shiftproof.worker.logs import configure_logging
from shiftproof.worker.processes import when_orphaned

_KEY = "SHIFTPROOF_RENDERER_KEY"
# So that health checks and submissions come first on a busy host.
_NICENESS = 10
# A model's classes travel in the query, and ImageNet's are twice the default of 16 KiB.
LONGEST_REQUEST_HEAD = 2**17


class RendererProcess:
    """It starts when it is first needed, again if it dies, and ends with this process."""

    def __init__(self) -> None:
        self.key = secrets.token_hex(32)
        self._process: subprocess.Popen[bytes] | None = None
        self._port = 0

    def port(self) -> int:
        if self._process is None or self._process.poll() is not None:
            self.close()
            # Connections wait in the socket's queue while the process loads.
            with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._port = listener.getsockname()[1]
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                    stdin=subprocess.PIPE,
                    env=os.environ | {_KEY: self.key},
                    pass_fds=[listener.fileno()],
                    process_group=0,  # Ctrl-C is for the API, which first finishes its answers
                )
        return self._port

    def close(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None


def _serve(descriptor: int) -> None:
    when_orphaned(lambda: os._exit(0))
    os.nice(_NICENESS)
    import uvicorn

    from shiftproof.api.app import create_renderer

    settings = load_settings()
    configure_logging(settings.log_format)
    config = uvicorn.Config(
        create_renderer(settings, os.environ[_KEY]),
        http="h11",
        log_config=None,
        log_level="warning",
        access_log=False,
        h11_max_incomplete_event_size=2 * LONGEST_REQUEST_HEAD,
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
