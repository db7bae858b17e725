"""List a user's dataset, whichever form it has, without decoding an image."""

import os
from dataclasses import replace
from pathlib import Path

from shiftproof.core.catalogue.dataset_entry import DatasetEntry
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.names import storable
from shiftproof.core.errors import InputError
from shiftproof.core.reading.gathering import Gathering, some
from shiftproof.core.reading.manifests import find_header, read_manifest
from shiftproof.core.reading.spellings import key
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
            f"holds the manifests {some(manifests)}. Join them into one, or give the path of "
            "the one that is meant."
        )
    if not manifests:
        read_tree(gathering)
        return gathering
    ((inner, manifest),) = manifests.items()
    gathering = Gathering(path, f"{inner} in {name}")
    gathering.notes.append(storable(f"The labels and domains are those in {inner!r}."))
    read_manifest(gathering, manifest, confined=confined)
    listed = set(map(hash, gathering.paths()))
    for place, image in images_under(gathering):
        if hash(image) not in listed:
            gathering.skip("not in the manifest", "/".join((*place, Path(image).name)))
    return gathering


def _manifests_in(folder: Path) -> list[Path]:
    """At the top, or within wrapping folders."""
    for _ in range(MAX_DEPTH):
        tables, folders = [], []
        with os.scandir(folder) as entries:
            for entry in (each for each in entries if not is_litter(each.name)):
                if entry.is_dir():
                    folders.append(Path(entry))
                elif entry.name.lower().endswith((".csv", ".tsv")) and entry.is_file():
                    tables.append(Path(entry))
        if (found := sorted(filter(find_header, tables))) or len(folders) != 1:
            return found
        (folder,) = folders
    return []


def survey(entry: DatasetEntry, root: Path) -> Contents:
    """A registered dataset as it is now."""
    path = root / entry.folder
    again = f"Put that right, or register {entry.name} again with `shiftproof data add`."
    try:
        contents = gather(path, str(path)).contents()
    except InputError as error:
        raise InputError(f"{entry.name} cannot be used: {error}") from error
    if list(map(key, contents.domains)) != list(map(key, entry.domains)):
        raise InputError(
            storable(
                f"{path} now has the domains {some(contents.domains)}, where it had "
                f"{some(entry.domains)}. {again}"
            )
        )
    # Specs name the domains as they were registered, whichever spelling is now the commonest.
    return replace(
        contents,
        domains=dict(zip(entry.domains, contents.domains.values(), strict=True)),
        files=dict(zip(entry.domains, contents.files.values(), strict=True)),
        class_counts=dict(zip(entry.domains, contents.class_counts.values(), strict=True)),
        outlines=dict(zip(entry.domains, contents.outlines.values(), strict=True)),
    )
