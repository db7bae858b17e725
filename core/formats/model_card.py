"""What must be known of uploaded weights, and how their classes meet a dataset's."""

from collections.abc import Sequence
from dataclasses import dataclass

from shiftproof.core.errors import InputError
from shiftproof.core.ingest.canonical_names import key
from shiftproof.core.text.names import nearest, quoted

# Part of an upload's identity. Raise it when the same file and card would give another network.
UPLOAD_VERSION = 1
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
NORMALISATIONS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "none": ((0.0,), (1.0,)),
}
_CLASSES_NAMED = 8


@dataclass(frozen=True)
class ModelCard:
    """All that a state dict does not say of its model."""

    backbone: str
    # In the order of the model's outputs.
    classes: tuple[str, ...]
    image_size: int
    channels: int = 3
    # One for each channel. None where shiftproof wrote the file, which then holds its own.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    # The shorter side before a central crop. None stretches the whole image to the square.
    resize: int | None = None
    interpolation: str = INTERPOLATIONS[0]
    # Colour is removed, though the network takes three channels.
    greyscale: bool = False
    # The beginnings of the names of tensors that are no part of the model.
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClassMatch:
    # For each of the dataset's classes, the model's output. One that it lacks is past the last.
    outputs: list[int]
    warnings: list[str]


def match_classes(model: Sequence[str], dataset: Sequence[str]) -> ClassMatch:
    """Match classes by name. It is refused if both sides have names left over."""
    free = {name: output for output, name in enumerate(model)}
    found = {name: free.pop(name) for name in dataset if name in free}
    spellings: dict[str, list[str]] = {}
    for name in free:
        spellings.setdefault(key(name), []).append(name)
    for name in (name for name in dataset if name not in found):
        if len(alike := spellings.get(key(name), [])) == 1:
            found[name] = free.pop(alike.pop())

    lacking = [name for name in dataset if name not in found]
    if lacking and free:
        raise InputError(
            f"the model's classes are not the dataset's. Only the model has {_listed([*free])}, "
            f"and only the dataset has {_listed(lacking)}.{nearest(next(iter(free)), lacking)} Add "
            "the model again with the dataset's names, in the order of the model's outputs.",
            field="model",
            choices=dataset,
        )
    found |= {name: len(model) + at for at, name in enumerate(lacking)}
    warnings = []
    if lacking:
        warnings.append(
            f"unseen_class: the model lacks {_listed(lacking)}, so those images count as errors"
        )
    if free:
        warnings.append(
            f"extra_classes: the dataset lacks the model's {_listed([*free])}, so such an answer "
            "counts as an error"
        )
    return ClassMatch([found[name] for name in dataset], warnings)


def require_channels(card: ModelCard, dataset: str, channels: int) -> None:
    """Refuse channels that differ, other than as grey and colour do."""
    if card.channels != channels and {card.channels, channels} != {1, 3}:
        raise InputError(
            f"the images of {dataset} have {channels} colour channels, and the model takes "
            f"{card.channels}. Give a model that was trained on images like them.",
            field="model",
        )


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _CLASSES_NAMED
    return ", ".join(map(quoted, names[:_CLASSES_NAMED])) + f" and {more:,} more" * (more > 0)
