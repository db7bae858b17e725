"""Read each image's split and group from the names of the folders that it lies in."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from shiftproof.core.catalogue.listing import Listing, Role
from shiftproof.core.ingest.spellings import key, role_of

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
    meanings = {
        domain: {
            (number, label): _meaning(
                Path(listing.folders[number]).parts[above:], domain, classes[label]
            )
            for number, label in set(zip(listing.folder_of, listing.labels, strict=True))
        }
        for domain, listing in files.items()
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


def _meaning(folders: Sequence[str], domain: str, label: str) -> _Meaning:
    names = list(map(key, folders))
    if key(domain) in names:
        names.remove(key(domain))
    at = names.index(key(label)) if key(label) in names else len(names)
    outer, inner = names[:at], names[at + 1 :]
    roles = list(filter(None, map(role_of, outer + inner)))
    named = tuple(name for name in inner if not role_of(name) and name not in CONTAINERS)
    return _Meaning(roles[-1] if roles else Role.NONE, named)


def _shared_depth(paths: Iterable[tuple[str, ...]]) -> int:
    levels = zip(*set(paths), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
