"""`Registry`: the entries of one kind, by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Generic, Protocol, TypeVar

from shiftproof.core.catalogue.plugins import plugged_in
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import match, unknown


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
        """The built-in names. Unlike `names`, it loads no plug-in and asks no database."""
        return list(self._entries)

    @property
    def installed(self) -> dict[str, Entry]:
        """The built-in entries, and those of plug-ins."""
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
        """Add what `load` gives on first use, for this thread or task and within the block."""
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
        """Return all entries. An added one keeps its name against a later installation."""
        return self.installed | dict(self._added.get()())
