"""Compare what is on disk with what was published."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.text.names import first_of


class Finding(NamedTuple):
    subject: str
    found: int | str
    published: int | str

    @property
    def differs(self) -> bool:
        return self.found != self.published


def compare(entry: DatasetEntry, contents: Contents) -> Iterator[Finding]:
    yield Finding("domains", len(contents.domains), len(entry.domains))
    yield Finding("classes", len(contents.classes), len(entry.classes))
    for name in entry.classes:
        if name not in contents.classes:
            yield Finding(f"class {name}", "absent", "present")
    for name in contents.classes:
        if name not in entry.classes:
            yield Finding(f"class {name}", "present", "absent")
    yield Finding("images", sum(contents.domains.values()), sum(entry.domains.values()))
    for domain, size in entry.domains.items():
        yield Finding(domain, contents.domains[domain], size)
        yield from _by_class(entry, domain, contents.class_counts.get(domain, Counter()))
    if entry.audit:
        yield from resolve_name(entry.audit)(entry, contents)


def remarks(entry: DatasetEntry, contents: Contents) -> Iterator[str]:
    """Yield what may explain domains of other sizes."""
    sizes = tuple(contents.domains.values())
    versions = [source for source, counts in entry.other_versions.items() if counts == sizes]
    if versions:
        yield (
            f"These are the counts of the version in {versions[0]}, with {sum(sizes):,} images. "
            f"The one that can be downloaded has {sum(entry.domains.values()):,}."
        )
    elif sizes != tuple(entry.domains.values()) and not entry.counts_confirmed:
        yield "The published sizes of these domains are commonly quoted, but unconfirmed."


def class_warnings(
    entry: DatasetEntry, classes: Sequence[str], counts: Mapping[str, Counter[str]]
) -> Iterator[str]:
    if set(classes) != set(entry.classes):
        yield f"other_classes: the classes are {', '.join(classes)}, not as published"
    for domain, held in counts.items():
        yield from missing_classes(classes, {domain: held})
        moved = [
            f"{each.subject} has {each.found:,} of {each.published:,}"
            for each in _by_class(entry, domain, held)
            if each.differs
        ]
        if moved and held.total() == entry.domains[domain]:  # else `other_counts` says it
            yield f"other_class_counts: not the published number of images: {'; '.join(moved)}"


def missing_classes(classes: Sequence[str], counts: Mapping[str, Counter[str]]) -> Iterator[str]:
    for domain, held in counts.items():
        if lacking := [name for name in classes if not held[name]]:
            yield f"missing_class: {domain} has no images of {first_of(lacking)}"


def _by_class(entry: DatasetEntry, domain: str, held: Counter[str]) -> Iterator[Finding]:
    for name, published in zip(entry.classes, entry.class_counts.get(domain, ()), strict=False):
        yield Finding(f"{domain}/{name}", held[name], published)
