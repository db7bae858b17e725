"""Work out which folders of a tree are its domains, and which its classes."""

from collections import defaultdict
from pathlib import Path

from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.reading.gathering import Gathering, some
from shiftproof.core.reading.spellings import key
from shiftproof.core.reading.walking import Place, images_under

# For each folder that holds images, the levels that are still to be explained.
Levels = dict[Place, Place]

LAYOUT = "<domain>/<class>/<image>"
_STEMS = "train training test testing val valid validation crossval dev eval evaluation holdout"
_SPLITS = {stem + end for stem in _STEMS.split() for end in ("", "set", " set", " data", " images")}


def read_tree(gathering: Gathering) -> None:
    places: dict[Place, int] = {}
    found = Listing(
        (path, places.setdefault(place, len(places))) for place, path in images_under(gathering)
    )
    if not places:
        seen = "".join(f" Skipped {each}." for each in gathering.skipped.values())
        raise gathering.refusal(
            f"holds no images. Give a folder laid out as {LAYOUT}, or a CSV manifest.{seen}"
        )
    levels = _below_domains(gathering, _above_domains(gathering, {each: each for each in places}))
    levels = {place: left for place, left in levels.items() if len(left) >= 2}
    _check_nesting(gathering, levels)
    _check_twins(gathering, levels)
    meanings = [levels.get(place) for place in places]
    for path, number in found:
        if meaning := meanings[number]:
            gathering.add(path, meaning[0], meaning[1])
        else:
            name = Path(path).relative_to(gathering.folder).as_posix()
            gathering.skip("outside any class folder", name, is_loss=True)


def _above_domains(gathering: Gathering, levels: Levels) -> Levels:
    """Remove wrapping folders, and splits that hold the domains."""
    while True:
        tops = sorted({left[0] for left in levels.values() if len(left) >= 2})
        depth = max(map(len, levels.values()))
        if len(tops) >= 2 and not _are_splits(tops):
            return levels
        if depth < 3:
            raise _too_shallow(gathering, levels, tops)
        _note(gathering, tops)
        levels = {place: left[1:] for place, left in levels.items() if left and left[0] in tops}


def _too_shallow(gathering: Gathering, levels: Levels, tops: list[str]) -> Exception:
    if len(tops) >= 2:
        return gathering.refusal(
            f"holds {some(tops)}, which look like splits of one domain. Give the folder that "
            f"holds all the domains, as {LAYOUT}, or rename these if they are domains."
        )
    deepest = max(levels, key=lambda place: len(levels[place]))
    return gathering.refusal(
        f"holds one domain at most: its images are at {'/'.join((*deepest, '<image>'))}. Give "
        f"the folder that holds two or more, as {LAYOUT}, or a CSV manifest."
    )


def _below_domains(gathering: Gathering, levels: Levels) -> Levels:
    """Remove levels between a domain and its classes: splits, `art/art` and `amazon/images`."""
    while True:
        children, parents = defaultdict(set), set()
        for left in levels.values():
            if len(left) >= 2:
                children[left[0]].add(left[1])
            if len(left) >= 3:
                parents.add(left[0])
        everywhere = {key(name) for names in children.values() for name in names}
        passed = {
            domain
            for domain in parents
            if _are_splits(sorted(children[domain]))
            or len(everywhere) == 1
            or set(map(key, children[domain])) in ({key(domain)}, {"images"})
        }
        if not passed:
            return levels
        _note(gathering, sorted({name for domain in passed for name in children[domain]}))
        levels = {
            place: (left[0], *left[2:]) if left and left[0] in passed else left
            for place, left in levels.items()
        }


def _are_splits(names: list[str]) -> bool:
    return all(key(name) in _SPLITS for name in names)


def _note(gathering: Gathering, passed: list[str]) -> None:
    if _are_splits(passed):
        gathering.notes.append(
            f"The images under {some(passed)} are pooled: each run splits a domain by its seed."
        )
    else:
        gathering.notes.append(f"Looked inside {some(passed)}.")


def _check_nesting(gathering: Gathering, levels: Levels) -> None:
    """Folders in a class folder belong to it, unless they might be the classes themselves."""
    nested = {place: tuple(map(key, left)) for place, left in levels.items() if len(left) > 2}
    nested = {place: left for place, left in nested.items() if not _are_splits([*left[2:]])}
    if len({left[2:] for left in nested.values()}) == 1 and len(nested) == len(levels):
        return  # the same in each, as in cat/images
    classes = {key(left[1]) for left in levels.values()}
    owners: dict[tuple[str, str], str] = {}
    for place, (domain, label, *inner) in nested.items():
        recurs = any(owners.setdefault((domain, name), label) != label for name in inner)
        if recurs or label in _SPLITS or (classes - {label}).intersection(inner):
            raise gathering.refusal(
                f"has more levels than {LAYOUT} at {'/'.join(place)}, and either "
                f"{levels[place][1]!r} or {levels[place][-1]!r} could be the class. Give the "
                "folder that holds the domains, remove the extra level, or list the images in a "
                "CSV manifest."
            )
    if nested:
        gathering.warnings.append(
            "nested_folders: images in folders such as "
            f"{some(['/'.join(min(nested))])} count towards the class folder above them"
        )


def _check_twins(gathering: Gathering, levels: Levels) -> None:
    """`Cat` in one domain is `cat` in another, but `A` beside `a` may well be two classes."""
    seen: dict[tuple[Place, str], str] = {}
    for place, left in levels.items():
        for depth, name in enumerate(place):
            other = seen.setdefault((place[:depth], key(name)), name)
            if other != name and name in left[:2]:
                first, second = ("/".join((*place[:depth], each)) for each in (other, name))
                raise gathering.refusal(
                    f"holds both {first!r} and {second!r}, which are spellings of one name. "
                    "Merge the two folders, or rename one."
                )
