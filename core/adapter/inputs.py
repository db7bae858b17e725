"""Turn the caller's images and labels, in any usual container, into two checked tensors."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from shiftproof.core.errors import InputError, described
from shiftproof.core.model_wrapper import seeded_everywhere
from shiftproof.core.sanity_checks import in_range

_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x", "input", "inputs", "data")
_LABEL_KEYS = ("labels", "label", "target", "targets", "y")
_ONE_TENSOR = (
    "Pass one tensor, such as torch.stack([to_tensor(image) for image in images]) with "
    "torchvision's to_tensor, after resizing them to one size."
)


def read_examples(images: object, labels: object, seed: int) -> tuple[Tensor, Tensor]:
    """Return the images as floats in [0, 1], and their labels as class numbers on the CPU."""
    given = None if labels is None else _class_numbers(labels)
    try:
        # A loader draws from the global generators, and so may a dataset's transforms.
        with seeded_everywhere(seed, torch.device("cpu")):
            pixels, own = _read(images, labelled=given is not None)
        if pixels.is_meta or pixels.layout != torch.strided:
            raise InputError("images must be a dense tensor that holds its pixels. Use to_dense().")
    except InputError:
        raise
    except Exception as error:  # the caller's dataset can raise anything
        raise InputError(f"images could not be read: {described(error)}. {_ONE_TENSOR}") from error
    if pixels.ndim < 2 or pixels.numel() == 0:
        raise InputError(f"images must be one or more, as N×C×H×W, not {tuple(pixels.shape)}.")
    if not pixels.is_floating_point():
        raise InputError(f"images must be floats in [0, 1], not {pixels.dtype}. Divide by 255.")
    return in_range(pixels), _labels_for(len(pixels), given, own)


def _read(source: Any, *, labelled: bool) -> tuple[Tensor, Tensor | None]:
    """Return the images, and the labels that came with them."""
    if isinstance(source, Tensor) or hasattr(source, "__array__"):
        return _tensor(source), None
    if isinstance(source, DataLoader):
        source = _in_dataset_order(source)
    loader = source if isinstance(source, DataLoader) else None
    batched = loader is not None and loader.batch_sampler is not None
    images, labels = [], []
    for item in _items(source):
        image, label = _image_and_label(item)
        pixels = _tensor(image)
        images.append(pixels if batched or pixels.ndim == 4 else pixels[None])
        if label is not None:
            labels.append(_class_numbers(label))
    if labelled and not labels and loader is not None and _may_reorder(loader):
        raise InputError(
            "The DataLoader's sampler may change the images' order, so separate labels may not "
            "match them. Have it yield (images, labels), and leave labels out."
        )
    return torch.cat(images) if images else torch.empty(0), torch.cat(labels) if labels else None


def _in_dataset_order(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Undo `shuffle` and `drop_last`, so that a report's places are the dataset's."""
    sampler: Any = loader.sampler
    shuffled = type(sampler) is RandomSampler and not sampler.replacement
    whole = (shuffled or type(sampler) is SequentialSampler) and len(sampler) == len(
        loader.dataset  # type: ignore[arg-type]
    )
    if type(loader) is not DataLoader or loader.batch_size is None or not whole:
        return loader
    return DataLoader(
        loader.dataset,
        loader.batch_size,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )


def _may_reorder(loader: DataLoader[Any]) -> bool:
    if isinstance(loader.dataset, IterableDataset):
        return loader.num_workers > 1
    batches = loader.batch_sampler
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", None)
    return not isinstance(sampler, SequentialSampler)


def _items(source: Any) -> Iterable[Any]:
    if isinstance(source, Dataset) and not isinstance(source, IterableDataset):
        return map(source.__getitem__, range(len(source)))  # type: ignore[arg-type]
    if isinstance(source, str | Mapping):
        raise InputError(f"images cannot be a {type(source).__name__}. {_ONE_TENSOR}")
    items: Iterable[Any] = source
    return items


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        image, label = (
            next((item[key] for key in keys if key in item), None)
            for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if image is None:
            raise InputError(
                f"An item of images has the keys {list(item)}, and none is known to hold an "
                "image. Name them 'image' and 'label', or yield (image, label)."
            )
        return image, label
    # A nested list of numbers is an image, not a pair.
    if isinstance(item, tuple | list) and not isinstance(item[0], tuple | list | float | int):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _tensor(value: Any) -> Tensor:
    if isinstance(value, np.ndarray) or (
        hasattr(value, "__array__") and not isinstance(value, Tensor)
    ):
        # torch takes no view with a negative stride, and no foreign byte order.
        array = np.asarray(value)
        value = np.require(array, array.dtype.newbyteorder("="), "W")
        if min(value.strides, default=0) < 0:
            value = value.copy()
    return torch.as_tensor(value).detach()


def _class_numbers(labels: Any) -> Tensor:
    try:
        numbers = _tensor(list(labels) if isinstance(labels, range | Iterator) else labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"labels must be class numbers from 0 up: {described(error)}. Replace each name by "
            "the place of its class among the model's outputs."
        ) from None
    return numbers.flatten() if numbers.shape[1:] in ((), (1,)) else numbers


def _labels_for(count: int, given: Tensor | None, own: Tensor | None) -> Tensor:
    labels = own if given is None else given
    if labels is None:
        raise InputError("The images have no labels. Pass labels, or (image, label) pairs.")
    if labels.shape != (count,) or labels.is_floating_point() or labels.long().min() < 0:
        raise InputError(
            f"labels must be {count} class numbers from 0 up, one for each image, not "
            f"{labels.dtype} shaped {tuple(labels.shape)}."
        )
    if own is not None and not torch.equal(own.long(), labels.long()):
        raise InputError(
            "labels differ from those that come with the images. Leave labels out, or pass the "
            "images alone."
        )
    return labels.long()
