"""Entries that installed packages add."""

from collections.abc import Sequence
from typing import Any


def plugged_in(kind: str) -> Sequence[Any]:
    return ()
