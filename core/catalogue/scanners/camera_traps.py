"""TerraIncognita: folders of images, grouped by the burst in which a camera took them."""

import json
from array import array
from dataclasses import replace
from pathlib import Path

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents, UnavailableError
from shiftproof.core.catalogue.scanners import folders
from shiftproof.core.errors import operator_command

# Each image's burst, by its file's name. DomainBed's own folders lack this file.
BURSTS = "bursts.json"
_UNKNOWN = (
    f"unknown_groups: this copy has no {BURSTS}, so a source is scored on frames from bursts that "
    "were trained on; move its folder away and run "
    f"`{operator_command('data fetch terra_incognita')}`"
)


def scan(entry: DatasetEntry, root: Path) -> Contents:
    contents = folders.scan(entry, root)
    if not (path := (contents.location or root) / BURSTS).is_file():
        return replace(contents, warnings=(*contents.warnings, _UNKNOWN))
    try:
        bursts = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise UnavailableError(entry, f"has a damaged {path}, so move its folder away") from None
    for files in contents.files.values():
        names = (str(bursts.get(Path(file).name, "")) for file, _ in files)
        files.group_of = array("i", map(files.group_number, names))
    return contents
