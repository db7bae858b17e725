"""A domain's files, with their labels, groups and splits, in a few bytes each."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from enum import IntEnum


class Role(IntEnum):
    """The split that a user has assigned an image to."""

    NONE = 0
    TRAIN = 1
    VAL = 2
    TEST = 3


class Listing:
    """A list of files and labels, held in flat blocks that loader processes share."""

    def __init__(self, files: Iterable[tuple[str, int]] = ()) -> None:
        self.labels = array("i")
        self.roles = array("B")
        # Each file's number in `groups`, which numbers their names. The empty name is no group.
        self.group_of = array("i")
        self.groups = {"": 0}
        # Likewise, by position.
        self.folder_of = array("i")
        self.folders: list[str] = []
        self._numbers: dict[str, int] = {}
        self._names = bytearray()
        self._bounds = array("q", [0])
        for path, label in files:
            self.add(path, label)

    def add(self, path: str, label: int, group: str = "", role: Role = Role.NONE) -> None:
        cut = path.rfind(os.sep) + 1
        number = self._numbers.setdefault(path[:cut], len(self.folders))
        if number == len(self.folders):
            self.folders.append(path[:cut])
        self.folder_of.append(number)
        self._names += os.fsencode(path[cut:])
        self._bounds.append(len(self._names))
        self.labels.append(label)
        self.roles.append(role)
        self.group_of.append(self.group_number(group))

    def group_number(self, name: str) -> int:
        return self.groups.setdefault(name, len(self.groups))

    def path(self, at: int) -> str:
        name = bytes(self._names[self._bounds[at] : self._bounds[at + 1]])
        return self.folders[self.folder_of[at]] + os.fsdecode(name)

    def relabelled(self, labels: Sequence[int]) -> "Listing":
        """Return the same files, where each label is replaced by its entry in `labels`."""
        other = copy(self)
        other.labels = array("i", (labels[label] for label in self.labels))
        return other

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[str, int]]:
        return ((self.path(at), label) for at, label in enumerate(self.labels))
