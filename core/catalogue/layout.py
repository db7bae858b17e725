"""Find a dataset under the data root and list what it holds, without decoding an image."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shiftproof.core.catalogue.dataset_entry import DatasetEntry
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.errors import InputError, cure, operator_command
from shiftproof.core.hashing import digest
from shiftproof.core.text.names import first_of, storable

# With fewer, the 20 % split is empty.
MIN_DOMAIN_SIZE = 5


class UnavailableError(InputError):
    """The dataset is absent, or too incomplete to use."""

    def __init__(self, entry: DatasetEntry, problem: str) -> None:
        self.problem = storable(problem)
        fetch = operator_command(f"data fetch {entry.name}")
        other = cure(
            f", or set SHIFTPROOF_DATA to the folder that holds {entry.folder}", compose=""
        )
        super().__init__(f"{entry.name} {self.problem}. Get it with `{fetch}`{other}.")


@dataclass(frozen=True)
class Contents:
    domains: Mapping[str, int]
    classes: tuple[str, ...]
    location: Path | None = None
    # For a folder dataset, each domain's files with their labels.
    files: Mapping[str, Listing] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # The few files that hold or list every domain's examples, where there are such.
    shared_files: tuple[Path, ...] = ()
    # Each domain's number of images in each class, unless it depends on the seed.
    class_counts: Mapping[str, Counter[str]] = field(default_factory=dict)
    # Each domain's `outline`, where the survey gives it or the files are on another host.
    outlines: Mapping[str, str] = field(default_factory=dict)
    # Of a registered dataset's domains that have any: their groups, and their assigned splits.
    groups: Mapping[str, int] = field(default_factory=dict)
    splits: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(self.domains.values())

    def summary(self) -> dict[str, Any]:
        """Return, as JSON, all that a host without the files needs to accept a spec."""
        return {
            "domains": dict(self.domains),
            "classes": list(self.classes),
            "warnings": list(self.warnings),
            "class_counts": {name: dict(counts) for name, counts in self.class_counts.items()},
            "outlines": {name: self.outline(name) for name in self.domains},
        }

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> "Contents":
        return cls(
            summary["domains"],
            tuple(summary["classes"]),
            warnings=tuple(summary["warnings"]),
            class_counts={name: Counter(each) for name, each in summary["class_counts"].items()},
            outlines=summary["outlines"],
            groups=summary.get("groups", {}),
            splits=summary.get("splits", {}),
        )

    def outline(self, domain: str) -> str:
        """Hash a domain's file names and sizes, as a cheap stand-in for its fingerprint."""
        if self.outlines:
            return self.outlines[domain]
        paths = self.shared_files or (Path(path) for path, _ in self.files.get(domain, ()))
        return digest(sorted((path.parent.name, path.name, size_of(path)) for path in paths))

    def holding_out(self, target: str, named: Collection[str] | None = None) -> "Contents":
        """Keep only the sources' classes, so that the target cannot shape the network.

        A class that only the target has gets a label past theirs, and always counts as an error.
        The sources are those `named`, or else all the other domains.
        """
        if not self.class_counts:
            return self
        named = named or [name for name in self.domains if name != target]
        if not any("train" in self.splits.get(name, ["train"]) for name in named):
            raise InputError(
                f"with {target} held out, no other domain has images in the split train. Hold out "
                "another domain, or add the dataset with another split."
            )
        sources = [counts for domain, counts in self.class_counts.items() if domain in named]
        taught = [name for name in self.classes if any(counts[name] for counts in sources)]
        if len(taught) < 2:
            raise InputError(
                f"with {target} held out, the other domains hold only the class "
                f"{', '.join(taught)}, and training needs two or more. Hold out another domain, "
                "or add the missing classes' images to the sources."
            )
        unseen = [name for name in self.classes if name not in taught]
        if not unseen:
            return self
        position = {name: label for label, name in enumerate(taught + unseen)}
        labels = [position[name] for name in self.classes]
        files = {name: listed.relabelled(labels) for name, listed in self.files.items()}
        warning = f"unseen_class: no source has {first_of(unseen)}, so those images count as errors"
        return replace(self, classes=tuple(taught), files=files, warnings=(*self.warnings, warning))


def only_training_images(domain: str) -> InputError:
    return InputError(
        f"every image of {domain} is in the split train, so an uploaded model cannot be scored on "
        "it. Name only other domains in held_out, or give labelled images that it has not seen.",
        field="held_out",
    )


def size_of(path: str | Path) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:  # a dangling link
        return 0


def scan(entry: DatasetEntry, root: Path) -> Contents:
    """Return what `root` holds of this dataset. Raises `InputError` if it cannot be used."""
    try:
        contents: Contents = resolve_name(entry.survey)(entry, root)
    except OSError as error:
        advice = cure(
            "Check the permissions under SHIFTPROOF_DATA", compose="Let user 10001 read its files"
        )
        raise InputError(f"{entry.name} cannot be read: {error}. {advice}.") from error
    for domain, size in contents.domains.items():
        check_size(entry, domain, size)
    return contents


def check_size(entry: DatasetEntry, domain: str, size: int) -> None:
    if size < MIN_DOMAIN_SIZE:
        raise UnavailableError(
            entry,
            f"has {size} usable images in {domain}, and a domain needs {MIN_DOMAIN_SIZE} or more",
        )


def bundled(entry: DatasetEntry, root: Path) -> Contents:
    return Contents(entry.domains, entry.classes)
