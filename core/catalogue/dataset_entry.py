"""What the catalogue knows of a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from shiftproof.core.catalogue.downloads import Download, Mirror
from shiftproof.core.text.names import match


@dataclass(frozen=True, kw_only=True)
class DatasetEntry:
    name: str
    description: str
    # Each domain's published number of images. The order fixes the splits.
    domains: Mapping[str, int]
    classes: tuple[str, ...]
    # Each domain's published number of images in each class, where there is one.
    class_counts: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # False where the domains' sizes are commonly quoted, but unconfirmed.
    counts_confirmed: bool = True
    # The domains' sizes in other published versions, by where each was published.
    other_versions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # A function from this entry and the data root to its `Contents`. It must not need torch.
    survey: str
    # A function from this entry and its `Contents` to `Finding`s that are too slow for a survey.
    audit: str | None = None
    # A subclass of `Dataset`.
    implementation: str
    # Its place under the data root, in DomainBed's layout.
    folder: str = ""
    # Each is tried in turn, before the original hosts' `downloads`.
    mirrors: tuple[Mirror, ...] = ()
    downloads: tuple[Download, ...] = ()
    # How the downloads become the folder: by unpacking, as they are, or by their annotations.
    # "patches" unpacks too, but writes Parquet out as WILDS's patches, not as class folders.
    assembly: Literal["unpacked", "copied", "annotated", "patches"] = "unpacked"
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Its images belong to patients or the like, which no split may cut.
    grouped: bool = False
    # Added by a user, so that its images are in the artifact store and nothing is published.
    registered: bool = False
    # Its images are gone, and it is known only for the sake of its results.
    removed: bool = False

    digits: bool = False
    # A user's images are grey and small, so that pretrained weights would not help.
    small_grey: bool = False
    channels: int = 3
    image_size: int = 224
    backbone: str = "resnet50"
    epsilon: float = 4 / 255
    batch_size: int = 32
    # A search draws the batch size as 2 to a power between these.
    batch_powers: tuple[float, float] = (3, 5.5)
    checkpoint_every: int = 300
    # Replaces the algorithm's published number.
    steps: int | None = None

    def domain(self, name: str) -> str:
        choices = {domain: self.aliases.get(domain, ()) for domain in self.domains}
        return match(f"{self.name} domain", name, choices)


def dealt(total: int, domains: tuple[str, ...]) -> dict[str, int]:
    """Return the domains' sizes when `total` images are dealt to them in turn."""
    return {name: len(range(first, total, len(domains))) for first, name in enumerate(domains)}


def smaller_split(size: int) -> int:
    """Return how many of a domain's images are its 20 %."""
    return size // 5
