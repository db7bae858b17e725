"""A domain's files and labels, in a few bytes each."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy


class Listing:
    """Held in flat blocks, which loader processes share; they would each copy a list of objects."""

    def __init__(self, files: Iterable[tuple[str, int]] = ()) -> None:
        self.labels = array("i")
        self._folders: list[str] = []
        self._numbers: dict[str, int] = {}
        self._folder_of = array("i")
        self._names = bytearray()
        self._bounds = array("q", [0])
        for path, label in files:
            self.add(path, label)

    def add(self, path: str, label: int) -> None:
        cut = path.rfind(os.sep) + 1
        number = self._numbers.setdefault(path[:cut], len(self._folders))
        if number == len(self._folders):
            self._folders.append(path[:cut])
        self._folder_of.append(number)
        self._names += os.fsencode(path[cut:])
        self._bounds.append(len(self._names))
        self.labels.append(label)

    def path(self, at: int) -> str:
        name = bytes(self._names[self._bounds[at] : self._bounds[at + 1]])
        return self._folders[self._folder_of[at]] + os.fsdecode(name)

    def relabelled(self, labels: Sequence[int]) -> "Listing":
        """The same files, where each label is replaced by its entry in `labels`."""
        other = copy(self)
        other.labels = array("i", (labels[label] for label in self.labels))
        return other

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return ((self.path(at), label) for at, label in enumerate(self.labels))
