"""What a child tells its worker. It shares the pipe of its output, so the two stay in order."""

import json
import os
import signal
from contextlib import suppress
from enum import StrEnum
from typing import Any

# The worker sends it to ask where a hung run is.
DUMP_STACKS = signal.SIGUSR2
_MARK = b"\x1e"


class Kind(StrEnum):
    READY = "ready"
    UNFIT = "unfit"
    ALIVE = "alive"
    LOG = "log"
    DONE = "done"


def tell(kind: Kind, content: Any = None) -> None:
    line = _MARK + json.dumps([kind, content]).encode() + b"\n"
    while line:
        line = line[os.write(1, line) :]


def read(line: bytes) -> tuple[str, Kind | None, Any]:
    """Split a line into what was printed on it, and the message if there is one."""
    printed, _, message = line.partition(_MARK)
    with suppress(ValueError, TypeError):
        kind, content = json.loads(message)
        return printed.decode(errors="replace").rstrip(), Kind(kind), content
    return line.decode(errors="replace").rstrip(), None, None
