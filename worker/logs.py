"""One log format for every process of the service: lines of text, or of JSON."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from shiftproof.store.redaction import redact

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def entry(record: logging.LogRecord) -> dict[str, Any]:
    """Return what was logged, with whatever was passed as `extra`, and no secret."""
    message = record.getMessage()
    if record.exc_info:
        message += "\n" + logging.Formatter().formatException(record.exc_info)
    extra = {
        name: redact(value) if isinstance(value, str) else value
        for name, value in vars(record).items()
        if name not in _STANDARD and isinstance(value, str | int | float)
    }
    time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    head = {"time": time, "level": record.levelname, "logger": record.name}
    return head | {"message": redact(message)} | extra


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(entry(record))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = entry(record)
        run = f" run {fields['run_id']}" if "run_id" in fields else ""
        return "{time} {level} {logger}{run}: {message}".format_map(fields | {"run": run})


def configure_logging(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    log_to(handler)


def log_to(handler: logging.Handler) -> None:
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("shiftproof").setLevel(logging.INFO)
