"""Match what a person typed to a canonical name."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Generic, Protocol, TypeVar

from shiftproof.core.errors import InputError

_SEPARATORS = re.compile(r"[\s_\-−+%°]")
_NAMED = 20


def fold(name: str) -> str:
    """The form in which names are compared: no case or separators, but a leading minus counts."""
    sign = "-" if name.lstrip().startswith(("-", "−")) else ""
    return sign + _SEPARATORS.sub("", unicodedata.normalize("NFC", name)).casefold()


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:59] + "…"


def first_of(names: Sequence[str]) -> str:
    """For a warning, which every result row repeats."""
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def storable(text: str) -> str:
    """A file's name need not be UTF-8, but JSON and the database must be, and without NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def nearest(name: str, choices: Sequence[str]) -> str:
    """A sentence that offers the closest choice, if one is close."""
    folded = {fold(choice): choice for choice in choices}
    close = difflib.get_close_matches(fold(name[:100]), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def unknown(kind: str, name: str, choices: Sequence[str]) -> InputError:
    hint = nearest(name, choices)
    return InputError(
        f"unknown {kind} {quoted(name)}.{hint} Choose from: {', '.join(choices)}.", choices=choices
    )


def match(kind: str, name: str, choices: Iterable[str] | Mapping[str, Sequence[str]]) -> str:
    """The choice that `name` means. A mapping gives each choice's other names."""
    aliases = choices if isinstance(choices, Mapping) else dict.fromkeys(choices, ())
    name = str(name)  # a library caller may pass anything
    if name in aliases:
        return name
    wanted = fold(name)
    for choice, others in aliases.items():
        if wanted in map(fold, (choice, *others)):
            return choice
    raise unknown(kind, name, list(aliases))


class Named(Protocol):
    @property
    def name(self) -> str: ...


Entry = TypeVar("Entry", bound=Named)


class Registry(Generic[Entry]):
    """The entries of one kind, in order, looked up by any spelling of their name."""

    def __init__(self, kind: str, *entries: Entry) -> None:
        self.kind = kind
        self._entries = {entry.name: entry for entry in entries}
        # Not an attribute: one process may serve two databases, each with entries of its own.
        self._added: ContextVar[Callable[[], Mapping[str, Entry]]] = ContextVar(kind, default=dict)

    @property
    def built_in(self) -> list[str]:
        """Unlike `names`, it loads no plug-in and asks no database."""
        return list(self._entries)

    @property
    def installed(self) -> dict[str, Entry]:
        """The built-in entries, and those of plug-ins."""
        # Here, since that module imports the classes of the entries, which import this one.
        from shiftproof.core.catalogue.plugins import plugged_in

        return self._entries | {each.name: each for each in plugged_in(self.kind)}

    @property
    def names(self) -> list[str]:
        return list(self._all())

    @property
    def offered(self) -> list[str]:
        """The names to choose from. That of a removed entry is only understood."""
        return [each.name for each in self if not getattr(each, "removed", False)]

    @contextmanager
    def including(self, load: Callable[[], Iterable[Entry]]) -> Iterator[None]:
        """Within the block, this thread or task also sees what `load` gives on first use."""
        token = self._added.set(cache(lambda: {entry.name: entry for entry in load()}))
        try:
            yield
        finally:
            self._added.reset(token)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._all().values())

    def __getitem__(self, name: str) -> Entry:
        if found := self._added.get()().get(name) or self._entries.get(name):
            return found
        entries = self._all()
        try:
            return entries[match(self.kind, name, list(entries))]
        except InputError:
            raise unknown(self.kind, str(name), self.offered) from None

    def _all(self) -> dict[str, Entry]:
        """An added entry keeps its name if a later installation brings one like it."""
        return self.installed | dict(self._added.get()())
