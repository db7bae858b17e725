"""Errors whose message is written for the user: it names the cause and the cure."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec


class ShiftproofError(Exception):
    """A failure that is shown as it is, without a traceback."""


class InputError(ShiftproofError, ValueError):
    """A value that cannot be used, with its field and the valid choices where they are known."""

    def __init__(self, message: str, *, field: str = "", choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.field = field
        self.choices = list(choices)


class NotInstalledError(ShiftproofError, ImportError):
    """This installation lacks the `worker` extra."""


@contextmanager
def about(field: str) -> Iterator[None]:
    """Attribute any `InputError` raised inside to `field`."""
    try:
        yield
    except InputError as error:
        error.field = field
        raise


def under_compose() -> bool:
    return bool(os.environ.get("SHIFTPROOF_COMPOSE"))  # docker-compose.yml sets it


def cure(usual: str, *, compose: str) -> str:
    """Return the advice that works here: Compose has other commands, and fixes some variables."""
    return compose if under_compose() else usual


def operator_command(arguments: str, *, service: str = "api") -> str:
    """Return a command that must run on the service's host, as its operator would type it."""
    bare = f"shiftproof {arguments}"
    return cure(bare, compose=f"docker compose exec {service} {bare}")


def cpu_cure() -> str:
    return cure("set SHIFTPROOF_DEVICE=cpu", compose="start Compose with docker-compose.cpu.yml")


def require_numeric_stack() -> None:
    if find_spec("torch") is None:
        raise NotInstalledError(
            "Training, attacking and certifying need torch, which this installation lacks. "
            "Install shiftproof again with its worker extra: pip install '.[worker]' in a "
            "checkout, 'WHEEL[worker]' for a wheel, or 'shiftproof[worker] @ git+URL'."
        )


def described(error: BaseException) -> str:
    """Return another library's error as one short line, to quote in a message."""
    lines = str(error).strip().splitlines() or [""]
    # TorchScript puts a traceback before the cause.
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:300]}".rstrip(".: ")


def code_of(warning: str) -> str:
    """Return the code of a warning, which reads `code: what it means`."""
    return warning.partition(":")[0]
