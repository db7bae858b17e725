"""Read the tensors of a user's file. Nothing in it is run."""

import pickle
import pickletools
import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import safetensors.torch
import torch
from torch import Tensor

from shiftproof.core.errors import InputError
from shiftproof.core.formats.weights_files import (
    SAFETENSORS,
    STATE_DICT_CURE,
    metadata_of,
    suffix_of,
)
from shiftproof.core.text.names import quoted

# Training scripts save their settings and scores beside the weights. These are skipped unread.
_SETTINGS = re.compile(
    r"(numpy|argparse|pathlib|datetime|typing|omegaconf|easydict|\w*lightning\w*)\..+"
    r"|collections\.defaultdict|builtins\.(dict|list|int|float|range|getattr)"
)
_DEEPEST = 3


@dataclass(frozen=True)
class SavedWeights:
    # Each dictionary that holds tensors. Their names begin with its place in the file.
    groups: list[dict[str, Tensor]]
    metadata: dict[str, str]
    # DomainBed records the channels, height and width that the model was trained on.
    input_shape: tuple[object, ...] | None = None


class _Skipped:
    """Stands in for an object that is of no interest, so that its own class is never called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _SkippedMapping:
    """The restricted unpickler sets items on plain dictionaries alone."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_weights(path: Path) -> SavedWeights:
    if suffix_of(path) == SAFETENSORS:
        return SavedWeights([safetensors.torch.load_file(path)], metadata_of(path))
    saved = _unpickled(path)
    if not (groups := list(_groups(saved, "", set()))):
        raise InputError(f"the file holds no tensors by name. {STATE_DICT_CURE}")
    shape = saved.get("model_input_shape")
    return SavedWeights(groups, {}, tuple(shape) if isinstance(shape, tuple | list) else None)


def _unpickled(path: Path) -> Any:
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(_as_zip(path))
        with torch.serialization.safe_globals(_stand_ins(foreign)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (InputError, MemoryError):
        raise
    except pickle.UnpicklingError:
        raise InputError(
            f"the file holds more than tensors and plain values, or is damaged. {STATE_DICT_CURE}"
        ) from None
    except Exception as error:  # bytes that are out of place can cause any
        raise InputError(
            f"the PyTorch file is cut off or damaged ({type(error).__name__}). Copy or download "
            "it again."
        ) from error


def _as_zip(path: Path) -> Path | BytesIO:
    """Return the file's pickle in the zip format, the only one whose classes torch will list."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            return path
        file.seek(0)
        # Before PyTorch 1.6, three pickles of version data came first. `genops` only parses.
        for _ in range(4):
            start = file.tell()
            deque(pickletools.genops(file), maxlen=0)
        length = file.tell() - start
        file.seek(start)
        pickled = file.read(length)
    zipped = BytesIO()
    with ZipFile(zipped, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        archive.writestr("archive/version", "3")
    zipped.seek(0)
    return zipped


def _stand_ins(foreign: list[str]) -> list[Any]:
    if refused := sorted(name for name in foreign if not _SETTINGS.fullmatch(name)):
        layers = [name for name in refused if name.startswith("torch.nn.")]
        kind = "a whole pickled module" if layers else "a pickled object"
        raise InputError(
            f"the file holds {kind} ({quoted((layers or refused)[0])}), and reading that could "
            f"run any code. {STATE_DICT_CURE}"
        )
    return [
        (_SkippedMapping if "dict" in name[-4:].lower() else _Skipped, name) for name in foreign
    ]


def _groups(
    saved: object, place: str, seen: set[int], depth: int = 0
) -> Iterator[dict[str, Tensor]]:
    # A pickle can hold one dictionary many times over, or within itself.
    if not isinstance(saved, dict) or id(saved) in seen or depth > _DEEPEST:
        return
    seen.add(id(saved))
    named = {place + name: value for name, value in saved.items() if isinstance(name, str)}
    if tensors := {name: value for name, value in named.items() if isinstance(value, Tensor)}:
        yield tensors
    for name, value in named.items():
        yield from _groups(value, f"{name}.", seen, depth + 1)
