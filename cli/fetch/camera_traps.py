"""Build TerraIncognita's folders from the images and annotations of Caltech Camera Traps."""

import json
import shutil
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shiftproof.cli.fetch.archives import members_of, unpack
from shiftproof.cli.output.terminal import say
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.scanners.camera_traps import BURSTS
from shiftproof.core.errors import InputError
from shiftproof.core.ingest.archives import Member
from shiftproof.core.text.names import normalise_name, quoted

_PARTS = ("train", "cis_val", "cis_test", "trans_val", "trans_test")
_ANNOTATIONS = [f"{part}_annotations.json" for part in _PARTS]
# Each is read into memory.
MAX_ANNOTATION_BYTES = 256 * 2**20


def build(entry: DatasetEntry, sources: Sequence[Path], staged: Path) -> None:
    # The annotations are the smaller, so the images are read only once.
    sources = sorted(sources, key=lambda source: source.stat().st_size)
    documents = _read_annotations(entry, sources)
    if documents is None:
        for source in sources:
            unpack(source, staged)
        return
    waiting = _folders_by_file(entry, documents)
    listed, bursts = len(waiting), _bursts(documents, waiting)
    for source in sources:
        with members_of(source) as members:
            for member in members:
                # Only a member's own name is ever written to, whatever the annotations say.
                name = member.path.name
                _place(member, [staged / folder / name for folder in waiting.pop(name, ())])
    if listed and len(waiting) == listed:
        raise _incomplete(entry, "none of the annotated images")
    if waiting:
        say(f"{len(waiting):,} annotated images are missing, such as {quoted(min(waiting))}.")
    if listed and bursts:
        (staged / BURSTS).write_text(json.dumps(bursts))


def _place(member: Member, targets: Sequence[Path]) -> None:
    if targets:
        member.save(targets[0])
    for target in targets[1:]:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(targets[0], target)


def _read_annotations(entry: DatasetEntry, sources: Sequence[Path]) -> dict[str, Any] | None:
    """Return the five files by name, or None for a copy whose folders have been built already."""
    documents, domains = {}, set(map(normalise_name, entry.domains))
    for source in sources:
        with members_of(source) as members:
            for member in members:
                if member.path.name in _ANNOTATIONS:
                    with member.open() as file:
                        documents[member.path.name] = file.read(MAX_ANNOTATION_BYTES)
                elif normalise_name(member.path.parent.parent.name) in domains:
                    return None
        if len(documents) == len(_ANNOTATIONS):
            return {name: _parsed(name, content) for name, content in documents.items()}
    raise _incomplete(
        entry, "no " + ", ".join(name for name in _ANNOTATIONS if name not in documents)
    )


def _parsed(name: str, content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _faulty(name, f"is too large, or is not JSON ({error})") from error


def _folders_by_file(entry: DatasetEntry, documents: Mapping[str, Any]) -> dict[str, set[str]]:
    """Return the <domain>/<class> folders in which each wanted image belongs."""
    categories: dict[str, str] = {}
    for source, (identity, name) in _records(documents, "categories", "id", "name"):
        if categories.setdefault(identity, name) != name:
            raise _faulty(source, f"gives category {quoted(identity)} a second name")
    classes = defaultdict(set)
    for source, (image, category) in _records(documents, "annotations", "image_id", "category_id"):
        if category not in categories:
            raise _faulty(source, f"uses the unlisted category {quoted(category)}")
        if categories[category] in entry.classes:
            classes[image].add(categories[category])
    folders: dict[str, set[str]] = defaultdict(set)
    for _, (image, file_name, location) in _records(
        documents, "images", "id", "file_name", "location"
    ):
        if (domain := f"location_{location}") in entry.domains:
            for name in classes[image]:
                folders[file_name].add(f"{domain}/{name}")
    return folders


def _bursts(documents: Mapping[str, Any], wanted: Container[str]) -> dict[str, str]:
    """Return the sequence that each wanted image is a frame of."""
    return {
        image["file_name"]: str(image["seq_id"])
        for document in documents.values()
        for image in document["images"]
        if image["file_name"] in wanted and "seq_id" in image
    }


def _records(
    documents: Mapping[str, Any], section: str, *fields: str
) -> Iterator[tuple[str, list[str]]]:
    """Return each record's file and values. They are text, as 38 and "38" are one location."""
    for source, document in documents.items():
        records = document.get(section) if isinstance(document, dict) else None
        if not isinstance(records, list):
            raise _faulty(source, f"has no list of {section}")
        for number, record in enumerate(records):
            values = [record.get(field) if isinstance(record, dict) else None for field in fields]
            if not all(type(value) in (str, int) for value in values):
                raise _faulty(source, f"lacks one of {', '.join(fields)} in {section}[{number}]")
            yield source, [str(value) for value in values]


def _faulty(source: str, problem: str) -> InputError:
    return InputError(f"{source} {problem}. Use the annotations as they are published.")


def _incomplete(entry: DatasetEntry, lack: str) -> InputError:
    both = " ".join(f"--from {wanted.filename}" for wanted in entry.downloads)
    return InputError(f"The files hold {lack}. {entry.name} is built from two archives: {both}.")
