"""Where the command writes. Results go to standard output, and all else to standard error."""

import re

from rich.console import Console

# With markup off, a name such as [red] stays text.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey, as a file's name may hold them."""
    return _CONTROL.sub("?", text)


def say(message: str) -> None:
    err.print(printable(message), soft_wrap=True)
