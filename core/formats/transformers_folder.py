"""A model as transformers saves it: config.json, preprocessor_config.json and its weights."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from shiftproof.core.errors import InputError
from shiftproof.core.formats.classes import distinct
from shiftproof.core.formats.framing import TRANSFORMERS_PREFIX, frame
from shiftproof.core.formats.model_card import INTERPOLATIONS, ModelCard, size_of
from shiftproof.core.formats.saved_model import (
    Fields,
    SavedModel,
    read_json,
    read_tensors,
    require_fit,
)
from shiftproof.core.text.names import quoted

_PROCESSOR = "preprocessor_config.json"
# Such settings can have transformers fetch and run a kernel, or load another model.
_NOT_PASSED_ON = ("implementation", "quantization", "kernel_config", "name_or_path", "backbone")
# These take more than pixels, or build a network that their config names.
_UNSUPPORTED = ("timm_wrapper", "shieldgemma2", "siglip2", "imagegpt", "perceiver", "dinat")
# Two resamplers may differ by a level here and there.
_PIXEL_TOLERANCE = 0.5 / 255


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=images, return_dict=True).logits
        return logits


class TransformersFolder(SavedModel):
    @classmethod
    def read(cls, folder: Path) -> tuple[Self, Fields] | None:
        config, processor = read_json(folder / "config.json"), read_json(folder / _PROCESSOR)
        if "model_type" not in config:
            return None
        if "auto_map" in config | processor:
            raise InputError(
                "the folder names code of its own (auto_map), which is not run. Export the model "
                "to ONNX."
            )
        model = cls(config, read_tensors(folder))
        settings = model._settings()
        told: Fields = {"channels": getattr(settings, "num_channels", 3)}
        names = [str(settings.id2label[at]) for at in sorted(settings.id2label)]
        if len(names) > 1 and names[0] != "LABEL_0":  # that is what it calls unnamed classes
            told["classes"] = distinct(names)
        if processor:
            told |= _preprocessing(processor, settings.model_type, told["channels"])
        return model, told

    @property
    def backbone(self) -> str:
        return f"{TRANSFORMERS_PREFIX}{self._settings().model_type}"

    def build(self) -> nn.Module:
        import transformers

        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        settings = self._settings()
        kinds: Any = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(settings)]
        kinds = kinds if isinstance(kinds, tuple | list) else [kinds]
        saved_as = self.config.get("architectures") or ()
        kind = next((each for each in kinds if each.__name__ in saved_as), kinds[0])
        model, found = kind.from_pretrained(
            None,
            config=settings,
            state_dict=dict(self.tensors),
            dtype=torch.float32,
            output_loading_info=True,
            use_kernels=False,  # on a GPU, it would fetch code from the hub to replace layers
        )
        require_fit(list(found["missing_keys"]), list(found["unexpected_keys"]))
        return _Logits(model)

    def _settings(self) -> Any:
        """Return the config as transformers reads it, without what could make it fetch code."""
        import transformers  # slow to import, and each upload meets every format

        if (name := self.config["model_type"]) not in _model_types():
            raise InputError(
                f"config.json has the model_type {quoted(name)}, which is not read as a "
                "classifier of images. Export the model to ONNX."
            )
        kind = transformers.CONFIG_MAPPING[name]
        own = {*kind().to_dict(), "num_labels"}
        return kind.from_dict(_plain({key: v for key, v in self.config.items() if key in own}))


def _plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        name: _plain(each)
        for name, each in value.items()
        if not name.startswith("_") and not any(word in name for word in _NOT_PASSED_ON)
    }


def _preprocessing(saved: Fields, model_type: str, channels: int) -> Fields:
    """Return the card's fields for an image processor, once they are seen to give its pixels."""
    processor = _processor(saved, model_type)

    def processed(image: Image.Image) -> Tensor:
        pixels: Tensor = processor(image, return_tensors="pt")["pixel_values"][0]
        return pixels

    mode = "L" if channels == 1 else "RGB"
    black, white = (processed(Image.new(mode, (240, 320), each)) for each in ("black", "white"))
    std = 1 / (white.double().mean(dim=(1, 2)) - (zero := black.double().mean(dim=(1, 2))))
    mean = (0 - zero * std).round(decimals=6)
    constants = {"mean": mean.tolist(), "std": [float(f"{each:.6g}") for each in std]}
    noise = np.random.default_rng(0).integers(256, size=(9, 7, 3), dtype=np.uint8)
    probe = Image.fromarray(noise).resize((345, 259), Image.Resampling.BILINEAR).convert(mode)
    theirs = processed(probe) * std.view(-1, 1, 1) + mean.view(-1, 1, 1)
    if theirs.shape != black.shape:  # it has no one size, so the user is asked
        return constants
    resampling = Image.Resampling(processor.resample).name.lower()
    card = ModelCard(TRANSFORMERS_PREFIX, (), size_of(*theirs.shape[1:]), interpolation=resampling)
    for resize in _resizes(processor) if resampling in INTERPOLATIONS else ():
        if (frame(probe, replace(card, resize=resize)) - theirs).abs().mean() < _PIXEL_TOLERANCE:
            sizes = {"image_size": card.image_size, "resize": resize, "interpolation": resampling}
            return sizes | constants
    raise _unsupported_processor()


def _processor(saved: Fields, model_type: str) -> Any:
    """Build a classifier's image processor from numbers alone. Others open files that they name."""
    import transformers
    from transformers.models.auto import image_processing_auto

    known = vars(image_processing_auto)["IMAGE_PROCESSOR_MAPPING_NAMES"]
    usual = {name: dict(known.get(name) or {}).get("torchvision") for name in _model_types()}
    named = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    named = named or usual[model_type] or ""
    name = re.sub("(FeatureExtractor|ImageProcessor).*", "ImageProcessor", named)
    if name not in usual.values():
        raise _unsupported_processor()
    numbers = {key: each for key, each in _plain(saved).items() if not isinstance(each, str)}
    return getattr(transformers, name).from_dict(numbers)


def _model_types() -> list[str]:
    from transformers.models.auto import modeling_auto

    known = modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    return [name for name in known if name not in _UNSUPPORTED]


def _unsupported_processor() -> InputError:
    return InputError(
        f"{_PROCESSOR} does more than resize, crop and normalise. Export the model to ONNX, with "
        "the further steps as its first layers."
    )


def _resizes(processor: Any) -> list[Any]:
    """Return the values that `resize` could have. Each processor reads `size` in its own way."""
    size, share = processor.size, getattr(processor, "crop_pct", None) or 0.875
    if size.shortest_edge:
        return [None, size.shortest_edge, int(size.shortest_edge / share)]
    return [None, (size.height, size.width)]
