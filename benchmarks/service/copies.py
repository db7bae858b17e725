"""Measure the search for copies: what it finds, what it mistakes, and how it scales."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.catalogue.listing import Listing
from shiftproof.core.catalogue.scanners.mnist import SIDE, read_items
from shiftproof.core.errors import InputError
from shiftproof.core.images.copies import Copies
from shiftproof.core.images.decoding import decode
from shiftproof.core.images.examples import Examples
from shiftproof.core.images.index import examine_files
from shiftproof.core.text.names import match

_PLANTED, _MANY, _FACTOR = 200, 100_000, 10
_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)

Entry = dict[str, Any]


def run(root: Path, only: Sequence[str], say: Callable[[str], None]) -> Iterator[Entry]:
    cases = {"planted": _planted, "digits": _digits, "growth": _growth}
    for case in [match("case", name, cases) for name in only] or cases:
        say(f"Measuring {case}")
        try:
            with TemporaryDirectory() as folder:
                yield {"case": case} | cases[case](root, Path(folder))
        except InputError as error:
            say(f"Skipped {case}: {error}")


def _planted(root: Path, folder: Path) -> Entry:
    """Search PACS with planted copies, at 0.3 to 1.5 times the size and JPEG quality 50 to 95."""
    paths = [path for files in scan(DATASETS["pacs"], root).files.values() for path, _ in files]
    generator = np.random.default_rng(0)
    originals, planted = generator.choice(len(paths), _PLANTED, replace=False), []
    for at in originals:
        image, scale = decode(Path(paths[at])), generator.uniform(0.3, 1.5)
        size = (round(scale * image.width), round(scale * image.height))
        resized = image.resize(size, _FILTERS[generator.integers(len(_FILTERS))])
        resized.save(path := folder / f"{at}.jpg", quality=int(generator.integers(50, 96)))
        planted.append(str(path))
    pictures, seconds = _searched([*paths, *planted])
    own = pictures[: len(paths)]
    return {
        "n": len(paths),
        "found": float(np.mean(own[originals] == pictures[len(paths) :])),
        "called_copies": _called_copies(own),
        "seconds": seconds,
    }


def _digits(root: Path, folder: Path) -> Entry:
    pictures, seconds = _searched(_saved(_mnist(root), folder))
    return {"n": len(pictures), "called_copies": _called_copies(pictures), "seconds": seconds}


def _growth(root: Path, folder: Path) -> Entry:
    """Time the search on digits, which have more look-alikes than photographs, at two sizes."""
    digits = _mnist(root)
    paths = _saved(np.concatenate([digits, digits.transpose(0, 2, 1)])[:_MANY], folder)
    (_, few), (_, many) = _searched(paths[::_FACTOR]), _searched(paths)
    return {"n": len(paths), "seconds": many, "peer_seconds": _FACTOR * few, "growth": many / few}


def _mnist(root: Path) -> NDArray[np.uint8]:
    entry = DATASETS["rotated_mnist"]
    content = b"".join(read_items(entry, path) for path in scan(entry, root).shared_files[::2])
    return np.frombuffer(content, np.uint8).reshape(-1, SIDE, SIDE)


def _saved(images: Iterable[NDArray[np.uint8]], folder: Path) -> list[str]:
    paths = []
    for at, pixels in enumerate(images):
        paths.append(f"{folder}/{at}.png")
        Image.fromarray(pixels).save(paths[-1])
    return paths


def _searched(paths: Sequence[str]) -> tuple[NDArray[np.int64], float]:
    """Return each file's picture, and the CPU time of decoding, hashing and comparing them."""
    files, start = Listing((path, 0) for path in paths), process_time()
    copies = Copies([Examples("all", files, examine_files(files, None))])
    return copies.pictures["all"], process_time() - start


def _called_copies(pictures: NDArray[np.int64]) -> int:
    """Count the images that are said to have a copy, including both of a pair."""
    uses = np.unique(pictures, return_counts=True)[1]
    return int(uses[uses > 1].sum())
