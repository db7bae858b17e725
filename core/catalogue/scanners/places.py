"""Where under the data root a dataset may be."""

from collections.abc import Iterator
from pathlib import Path

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.text.names import normalise_name


def places(entry: DatasetEntry, root: Path) -> Iterator[Path]:
    """Yield where the dataset may be: its own folder, a wrapped one, or a root one level off."""
    name = normalise_name(Path(entry.folder).parts[0])
    nearby = _readable_subfolders(root)
    for parent in (root, *nearby):
        for folder in _readable_subfolders(parent):
            if normalise_name(folder.name) == name:
                yield folder
                yield from subfolders(folder)
    yield root
    if normalise_name(root.name) == name:
        yield from nearby


def _readable_subfolders(folder: Path) -> list[Path]:
    try:
        return subfolders(folder)
    except PermissionError:  # such as lost+found beside the datasets
        return []


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()] if folder.is_dir() else []


def visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(paths, key=lambda path: path.name)
