"""Find a dataset under the data root and list what it holds, without decoding an image."""

import gzip
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from pkgutil import resolve_name

from shiftproof.core.catalogue.datasets import DatasetEntry, dealt
from shiftproof.core.catalogue.names import fold, storable
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# With fewer, the 20 % split is empty.
MIN_DOMAIN_SIZE = 5


@dataclass(frozen=True)
class Contents:
    domains: Mapping[str, int]
    classes: tuple[str, ...]
    location: Path | None = None
    # For a folder dataset, each domain's files with their labels, in their fixed order.
    files: Mapping[str, list[tuple[Path, int]]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # The few files that hold or list every domain's examples, where there are such.
    shared_files: tuple[Path, ...] = ()

    def outline(self, domain: str) -> str:
        """A cheap stand-in for a domain's fingerprint, alike on every host: names and sizes."""
        paths = self.shared_files or [path for path, _ in self.files.get(domain, ())]
        return digest(sorted((path.parent.name, path.name, _size(path)) for path in paths))

    def holding_out(self, target: str) -> "Contents":
        """With the sources' classes alone, so that the target cannot shape the network.

        A class that only the target has gets a label past theirs, and always counts as an error.
        """
        if not self.files:
            return self
        taught = {label for name in self.files if name != target for _, label in self.files[name]}
        order = sorted(range(len(self.classes)), key=lambda label: label not in taught)
        relabelled = {old: new for new, old in enumerate(order)}
        names = [self.classes[label] for label in order]
        files = {
            name: [(path, relabelled[label]) for path, label in listed]
            for name, listed in self.files.items()
        }
        warnings = self.warnings
        if unseen := ", ".join(names[len(taught) :]):
            warnings += (f"unseen_class: no source has {unseen}, so those images count as errors",)
        return replace(self, classes=tuple(names[: len(taught)]), files=files, warnings=warnings)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # a dangling link
        return 0


def survey(entry: DatasetEntry, root: Path) -> Contents:
    """What `root` holds of this dataset. Raises `InputError` if it cannot be used."""
    try:
        contents: Contents = resolve_name(entry.survey)(entry, root)
    except OSError as error:
        raise InputError(
            f"{entry.name} cannot be read: {error}. Check the permissions under SHIFTPROOF_DATA."
        ) from error
    for domain, size in contents.domains.items():
        check_size(entry, domain, size)
    return contents


def check_size(entry: DatasetEntry, domain: str, size: int) -> None:
    if size < MIN_DOMAIN_SIZE:
        raise _unavailable(
            entry,
            f"has {size} usable images in {domain}, and a domain needs {MIN_DOMAIN_SIZE} or "
            "more, laid out as <domain>/<class>/<image>",
        )


def bundled(entry: DatasetEntry, root: Path) -> Contents:
    return Contents(entry.domains, entry.classes)


def mnist(entry: DatasetEntry, root: Path) -> Contents:
    for folder in _places(entry, root):
        files = mnist_files(folder)
        if files:
            sizes = [_idx_count(entry, path) for path in files]
            if sizes[0::2] != sizes[1::2]:
                raise _unavailable(entry, f"has unequal numbers of images and labels in {folder}")
            domains = dealt(sum(sizes[0::2]), tuple(entry.domains))
            return Contents(domains, entry.classes, folder, shared_files=tuple(files))
    raise _unavailable(entry, f"is not on disk: its four files belong in {root / entry.folder}")


def mnist_files(folder: Path) -> list[Path]:
    """Training images and labels, then test images and labels; none unless all are there."""
    files = []
    for part in ("train", "t10k"):
        for name in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"):
            forms = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
            files += forms[:1]
    return files if len(files) == 4 else []


def read_idx(entry: DatasetEntry, path: Path, size: int = -1) -> bytes:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return file.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(entry, path) from error


def damaged(entry: DatasetEntry, path: Path) -> InputError:
    return _unavailable(entry, f"has a damaged or cut-off file, {path}; move its folder away")


def _idx_count(entry: DatasetEntry, path: Path) -> int:
    magic, count = struct.unpack(">II", read_idx(entry, path, 8).ljust(8, b"\0"))
    if magic != (2051 if "images" in path.name else 2049):
        raise damaged(entry, path)
    return int(count)


def folders(entry: DatasetEntry, root: Path) -> Contents:
    location, domains = _domain_folders(entry, root)
    found = {
        domain: {
            child.name: images for child in _subfolders(folder) if (images := _images_in(child))
        }
        for domain, folder in domains.items()
    }
    # One list for the dataset, so that a class missing from a domain shifts no label.
    spellings = {fold(name): storable(name) for classes in found.values() for name in classes}
    published = {fold(name): name for name in entry.classes}
    keys = sorted(spellings, key=lambda key: published.get(key, key))
    classes = tuple(published.get(key, spellings[key]) for key in keys)
    labels = {key: label for label, key in enumerate(keys)}
    files = {
        domain: sorted(
            ((path, labels[fold(name)]) for name, images in held.items() for path in images),
            key=itemgetter(1),
        )
        for domain, held in found.items()
    }
    if len(classes) == 1:
        raise _unavailable(
            entry, f"has one class, {classes[0]}; the layout is <domain>/<class>/<image>"
        )

    warnings = []
    if set(classes) != set(entry.classes):
        warnings.append(f"other_classes: the classes are {', '.join(classes)}, not as published")
    for domain, held in found.items():
        if lacking := [classes[labels[key]] for key in keys if key not in map(fold, held)]:
            warnings.append(f"missing_class: {domain} has no images of {', '.join(lacking)}")
    if strays := [path.name for path in _subfolders(location) if path not in domains.values()]:
        warnings.append(f"stray_folder: not a domain, so left out: {storable(', '.join(strays))}")
    sizes = {domain: len(listed) for domain, listed in files.items()}
    return Contents(sizes, classes, location, files, tuple(warnings))


def _domain_folders(entry: DatasetEntry, root: Path) -> tuple[Path, dict[str, Path]]:
    for place in _places(entry, root):
        children = {fold(child.name): child for child in _subfolders(place)}
        missing = [domain for domain in entry.domains if fold(domain) not in children]
        if not missing:
            return place, {domain: children[fold(domain)] for domain in entry.domains}
        if len(missing) < len(entry.domains):  # a copy further on may be other data
            lacking = ", ".join(missing)
            raise _unavailable(entry, f"is incomplete: {place} lacks the domain folders {lacking}")
    expected = root / entry.folder / next(iter(entry.domains))
    raise _unavailable(entry, f"is not on disk: expected {expected}/<class>/<image>")


def _places(entry: DatasetEntry, root: Path) -> Iterator[Path]:
    """The dataset's own place, then those that a wrapping folder or a root one level off gives."""
    name = fold(Path(entry.folder).parts[0])
    nearby = _readable_subfolders(root)
    for parent in (root, *nearby):
        for folder in _readable_subfolders(parent):
            if fold(folder.name) == name:
                yield folder
                yield from _subfolders(folder)
    yield root
    if fold(root.name) == name:
        yield from nearby


def _readable_subfolders(folder: Path) -> list[Path]:
    try:
        return _subfolders(folder)
    except PermissionError:  # such as lost+found beside the datasets
        return []


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()] if folder.is_dir() else []


def _images_in(folder: Path) -> list[Path]:
    images = []
    for path in _visible(folder):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images.append(path)
        elif path.is_dir() and not path.is_symlink():
            images += _images_in(path)
    return images


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(paths, key=lambda path: path.name)


def _unavailable(entry: DatasetEntry, problem: str) -> InputError:
    return InputError(
        f"{entry.name} {storable(problem)}. Get it with `shiftproof data fetch {entry.name}`, "
        f"or set SHIFTPROOF_DATA to the folder that holds {entry.folder}."
    )
