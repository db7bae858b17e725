"""Datasets laid out as <domain>/<class>/<image>."""

from collections import Counter
from operator import itemgetter
from pathlib import Path

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, UnavailableError
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.catalogue.scanners.places import places, subfolders, visible
from shiftproof.core.catalogue.scanners.provenance import read_provenance
from shiftproof.core.catalogue.scanners.published_counts import class_warnings
from shiftproof.core.text.names import normalise_name, storable

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def scan(entry: DatasetEntry, root: Path) -> Contents:
    location, domains = _domain_folders(entry, root)
    found = {
        domain: {
            child.name: images for child in subfolders(folder) if (images := _images_in(child))
        }
        for domain, folder in domains.items()
    }
    if empty := [domain for domain, held in found.items() if not held]:
        raise UnavailableError(
            entry, f"has 0 usable images in {empty[0]}; the layout is <domain>/<class>/<image>"
        )
    # One list for the dataset, so that a class missing from a domain shifts no label.
    spellings = {
        normalise_name(name): storable(name) for classes in found.values() for name in classes
    }
    published = {normalise_name(name): name for name in entry.classes}
    keys = sorted(spellings, key=lambda key: published.get(key, key))
    classes = tuple(published.get(key, spellings[key]) for key in keys)
    labels = {key: label for label, key in enumerate(keys)}
    files = {
        domain: Listing(
            (str(path), label)
            for name, label in sorted(
                ((n, labels[normalise_name(n)]) for n in held), key=itemgetter(1)
            )
            for path in held[name]
        )
        for domain, held in found.items()
    }
    if len(classes) == 1:
        raise UnavailableError(
            entry, f"has one class, {classes[0]}; the layout is <domain>/<class>/<image>"
        )

    counts = {
        domain: Counter(classes[label] for label in listed.labels)
        for domain, listed in files.items()
    }
    warnings = list(class_warnings(entry, classes, counts))
    if strays := [path.name for path in subfolders(location) if path not in domains.values()]:
        warnings.append(f"stray_folder: not a domain, so left out: {storable(', '.join(strays))}")
    if (provenance := read_provenance(location)) and provenance.renamed:
        warnings.append(
            f"renamed_files: {provenance.renamed:,} images came without a usable file name, so "
            "the splits may not be DomainBed's"
        )
    sizes = {domain: len(listed) for domain, listed in files.items()}
    return Contents(sizes, classes, location, files, tuple(warnings), class_counts=counts)


def _domain_folders(entry: DatasetEntry, root: Path) -> tuple[Path, dict[str, Path]]:
    for place in places(entry, root):
        children = {normalise_name(child.name): child for child in subfolders(place)}
        missing = [domain for domain in entry.domains if normalise_name(domain) not in children]
        if not missing:
            return place, {domain: children[normalise_name(domain)] for domain in entry.domains}
        if len(missing) < len(entry.domains):  # a copy further on may be other data
            lacking = ", ".join(missing)
            raise UnavailableError(
                entry, f"is incomplete: {place} lacks the domain folders {lacking}"
            )
    expected = root / entry.folder / next(iter(entry.domains))
    raise UnavailableError(entry, f"is not on disk: expected {expected}/<class>/<image>")


def _images_in(folder: Path) -> list[Path]:
    images = []
    for path in visible(folder):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images.append(path)
        elif path.is_dir() and not path.is_symlink():
            images += _images_in(path)
    return images
