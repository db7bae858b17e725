"""What a user says of a model that they upload."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from shiftproof.core.catalogue.backbones import find_backbone
from shiftproof.core.catalogue.distances import is_model_id
from shiftproof.core.errors import InputError
from shiftproof.core.formats.model_card import INTERPOLATIONS, NORMALISATIONS, ModelCard
from shiftproof.core.formats.weights_files import BLUEPRINT, CARD
from shiftproof.core.text.names import quoted
from shiftproof.spec.field_types import Real, Section, Text, as_list, choice, whole
from shiftproof.spec.schema import Backbone

MODEL_CARD = TypeAdapter(ModelCard)
_MAX_CLASSES = 10_000
_NORMALISING = {"normalisation", "mean", "std"}


def _parted(given: object) -> list[Any]:
    """Split a lone text that holds a list, with commas and perhaps as Python prints it."""
    values = as_list(given)
    if len(values) != 1 or not isinstance(values[0], str):
        return values
    return [part.strip().strip("'\"") for part in values[0].strip("[]() ").split(",")]


def _class_names(names: list[str]) -> list[str]:
    if len(names) < 2 or not all(name.strip() for name in names):
        raise InputError("name two or more, with none empty, in the order of the model's outputs.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{quoted(name)} is named {count} times. Give each output its own name.")
    return names


def _model_name(name: str) -> str:
    if not name.strip(" .") or "/" in name or is_model_id(name.strip().lower()):
        raise InputError(f"{quoted(name)} could be taken for an id or a path. Choose another.")
    return name.strip()


PerChannel = Annotated[list[Real], Field(max_length=3), BeforeValidator(_parted)]


class Description(Section):
    """A file that was downloaded from shiftproof needs none of this."""

    name: Annotated[Text, AfterValidator(_model_name)] | None = Field(
        None, description="A spec may give it in place of the id"
    )
    backbone: Backbone | None = None
    classes: Annotated[
        list[Text],
        Field(max_length=_MAX_CLASSES),
        BeforeValidator(_parted),
        AfterValidator(lambda names: names and _class_names(names)),
    ] = Field([], description="In the order of the outputs: repeated, or once with commas")
    image_size: Annotated[int, whole(8, 1024)] | None = None
    normalisation: Annotated[str, choice("normalisation", list(NORMALISATIONS))] | None = None
    mean: PerChannel = Field([], description="With std, in place of normalisation")
    std: PerChannel = Field([], description="One value, or one for each channel")
    resize: Annotated[int, whole(8, 2048)] | None = Field(
        None, description="Resize(resize), then CenterCrop(image_size). By default it is stretched"
    )
    interpolation: Annotated[str, choice("interpolation", INTERPOLATIONS)] = INTERPOLATIONS[0]
    channels: Annotated[int, whole(1, 3)] = 3
    greyscale: bool = Field(False, description="Grayscale(3): three channels with no colour")
    ignore: Annotated[list[Annotated[Text, Field(min_length=1)]], Field(max_length=50)] = Field(
        [], description="Leave out the tensors whose names start so"
    )


def card_of(given: Description, metadata: Mapping[str, str]) -> ModelCard:
    """Build a card from the file's `metadata` and the user's description, which outranks it."""
    own = BLUEPRINT in metadata
    said = _recorded(metadata) if own else {}
    asked = given.model_dump(exclude_none=True, exclude_unset=True)
    asked = {name: value for name, value in asked.items() if value != []}
    whole_of = Description.model_validate(said | asked)
    if not whole_of.backbone or not whole_of.classes or not whole_of.image_size:
        lacking = [n for n in ("backbone", "classes", "image_size") if not getattr(whole_of, n)]
        raise InputError(
            f"the file does not record the model's {', '.join(lacking)}. Give that with it.",
            field=lacking[0],
        )
    _check_geometry(whole_of.backbone, whole_of.image_size, whole_of.resize)
    if own and _NORMALISING & asked.keys():
        raise InputError(
            "shiftproof wrote this file, which holds its own. Leave it out.", field="normalisation"
        )
    values = whole_of.model_dump(exclude={"name", *_NORMALISING})
    values["greyscale"] &= whole_of.channels == 3
    return MODEL_CARD.validate_python(values | ({} if own else _normalisation(whole_of)))


def _recorded(metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        blueprint = json.loads(metadata[BLUEPRINT])
        card = {name: blueprint[name] for name in ("backbone", "channels", "image_size")}
        card |= json.loads(metadata.get(CARD, "{}"))
        return Description.model_validate(card).model_dump(exclude_unset=True, exclude=_NORMALISING)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(
            "the file's metadata is damaged, or names a backbone that is not installed here."
        ) from error


def _check_geometry(backbone: str, size: int, resize: int | None) -> None:
    if size % (patch := find_backbone(backbone).patch):
        raise InputError(f"{backbone} needs a multiple of {patch}.", field="image_size")
    if resize is not None and resize < size:
        raise InputError(
            f"it is the shorter side before the crop to {size}, so it cannot be less.",
            field="resize",
        )


def _normalisation(given: Description) -> dict[str, tuple[float, ...]]:
    """Return the mean and std. There is no default: a wrong one merely looks like a poor model."""
    if bool(given.normalisation) == bool(given.mean or given.std):
        raise InputError(
            "say how the model's images were normalised: imagenet, none, or in its place both "
            "mean and std.",
            field="normalisation",
            choices=list(NORMALISATIONS),
        )
    mean, std = NORMALISATIONS.get(given.normalisation or "", (given.mean, given.std))
    constants = {}
    for name, values, low in (("mean", mean, 0), ("std", std, 1e-6)):
        if len(values) not in (1, given.channels):
            raise InputError(
                f"{len(values)} values do not suit {given.channels} channels. Give mean and std, "
                "each with one value or with one for each channel.",
                field=name,
            )
        if not all(low <= value <= 1 for value in values):
            raise InputError(
                f"pixels run from 0 to 1, so each value must lie from {low:g} to 1. Divide by 255.",
                field=name,
            )
        constants[name] = tuple(values) * (given.channels // len(values))
    return constants
