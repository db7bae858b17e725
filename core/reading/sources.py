"""List a user's dataset, whichever form it has, without decoding an image."""

import os
from pathlib import Path

from shiftproof.core.catalogue.layout import size_of
from shiftproof.core.catalogue.names import storable
from shiftproof.core.reading.gathering import Gathering, some
from shiftproof.core.reading.manifests import find_header, read_manifest
from shiftproof.core.reading.trees import read_tree
from shiftproof.core.reading.walking import MAX_DEPTH, images_under, is_litter


def gather(path: Path, name: str, *, confined: bool = False) -> Gathering:
    """`path` is a manifest, or a folder that holds a manifest or a tree."""
    path = path.resolve()
    if path.is_file():
        gathering = Gathering(path.parent, name)
        read_manifest(gathering, path, confined=confined)
        return gathering
    gathering = Gathering(path, name)
    if not path.is_dir():
        raise gathering.refusal("is not a folder or a file on this machine. Check the path.")
    manifests = {each.relative_to(path).as_posix(): each for each in _manifests_in(path)}
    if len(manifests) > 1:
        raise gathering.refusal(
            f"holds the manifests {some(manifests)}. Join them into one, give the path of the "
            "one that is meant, or remove them if the folders give the domains and classes."
        )
    if not manifests:
        read_tree(gathering)
        return gathering
    ((inner, manifest),) = manifests.items()
    gathering = Gathering(path, f"{inner} in {name}", manifest)
    gathering.notes.append(storable(f"The labels and domains are those in {inner!r}."))
    read_manifest(gathering, manifest, confined=confined)
    listed = _listed(gathering, confined=confined)
    for place, image in images_under(gathering):
        if hash(image) not in listed:
            shown = "/".join((*place, Path(image).name))
            gathering.skip("not in the manifest", shown, is_loss=True)
    return gathering


def _listed(gathering: Gathering, *, confined: bool) -> set[int]:
    """The hash of each file's path. A file is decoded and stored once for each of its domains."""
    listed: set[int] = set()
    excess = 0
    for path in gathering.paths():
        if confined:
            excess += size_of(path) if hash(path) in listed else -size_of(path)
        listed.add(hash(path))
    if excess > 0:
        raise gathering.refusal(
            "lists its images in over two domains each on average, the limit for an upload. "
            "Give each image one domain, or none of them is unseen."
        )
    return listed


def _manifests_in(folder: Path) -> list[Path]:
    """Those at the top, within any wrapping folders, or else those one level further down."""
    for _ in range(MAX_DEPTH):
        found, folders = _look_in(folder)
        if found or len(folders) != 1:
            return found or [each for inner in folders for each in _look_in(inner)[0]]
        (folder,) = folders
    return []


def _look_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its manifests, and its folders."""
    tables, folders = [], []
    with os.scandir(folder) as entries:
        for entry in (each for each in entries if not is_litter(each.name)):
            if entry.is_dir():
                folders.append(Path(entry))
            elif entry.name.lower().endswith((".csv", ".tsv")) and entry.is_file():
                tables.append(Path(entry))
    return sorted(filter(find_header, tables)), sorted(folders)
