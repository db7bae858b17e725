"""Read each image's split and group from the names of the folders that it lies in."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from shiftproof.core.catalogue.listing import Listing, Role
from shiftproof.core.ingest.canonical_names import key, role_of

# Folders that only hold images, and name no group.
CONTAINERS = ("image", "images", "img", "imgs")


class _Meaning(NamedTuple):
    role: Role
    # The folders inside the class's own, but for those of splits.
    inner: tuple[str, ...]


def read_folder_names(
    files: Mapping[str, Listing], classes: Sequence[str], *, groups: bool, splits: bool
) -> None:
    """Fill in the listings' `groups`, their `splits`, or both.

    A folder such as `train` gives the split, and the first one inside the class gives the group.
    A folder that every image is in tells nothing, as with `cat/raw` and `dog/raw`.
    """
    folders = (folder for listing in files.values() for folder in listing.folders)
    above = _shared_depth(Path(folder).parts for folder in folders)
    paths = {
        domain: {
            (number, label): [key(name) for name in Path(listing.folders[number]).parts[above:]]
            for number, label in set(zip(listing.folder_of, listing.labels, strict=True))
        }
        for domain, listing in files.items()
    }
    homes = _class_folders(classes, (each for own in paths.values() for each in own.items()))
    meanings = {
        domain: {at: _meaning(names, domain, homes[at[1]]) for at, names in own.items()}
        for domain, own in paths.items()
    }
    inners = (each.inner for own in meanings.values() for each in own.values())
    depth = _shared_depth(inners)
    for domain, listing in files.items():
        found = [meanings[domain][at] for at in zip(listing.folder_of, listing.labels, strict=True)]
        if splits:
            listing.roles = array("B", (each.role for each in found))
        if groups:
            names = ("".join(each.inner[depth : depth + 1]) for each in found)
            listing.group_of = array("i", map(listing.group_number, names))


def _class_folders(
    classes: Sequence[str], paths: Iterable[tuple[tuple[int, int], list[str]]]
) -> list[str]:
    """Return each class's folder: its own name, or else the first that all its images alone are in.

    A manifest may code the folder `ill` as 1.
    """
    shared: dict[int, list[str]] = {}
    labels = defaultdict(set)
    for (_, label), names in paths:
        shared[label] = [name for name in shared.get(label, names) if name in names]
        for name in names:
            labels[name].add(label)
    homes = list(map(key, classes))
    for label, names in shared.items():
        if homes[label] not in names:
            homes[label] = next((name for name in names if len(labels[name]) == 1), homes[label])
    return homes


def _meaning(names: list[str], domain: str, label: str) -> _Meaning:
    if key(domain) in names:
        names.remove(key(domain))
    at = names.index(label) if label in names else len(names)
    outer, inner = names[:at], names[at + 1 :]
    roles = list(filter(None, map(role_of, outer + inner)))
    named = tuple(name for name in inner if not role_of(name) and name not in CONTAINERS)
    return _Meaning(roles[-1] if roles else Role.NONE, named)


def _shared_depth(paths: Iterable[tuple[str, ...]]) -> int:
    levels = zip(*set(paths), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
