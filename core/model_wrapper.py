"""A model under examination: frozen, in full precision, and left as it was found."""

import pickle
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shiftproof.core.chunks import Chunker, Images
from shiftproof.core.errors import InputError

# A model with random outputs is judged by its most frequent answer in this many passes.
VOTES = 15
# For a chunk's activations. A host that runs out of memory kills the process, unlike a GPU.
_CPU_BYTES = 4 * 10**9


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    # The argmax of NaNs is 0, which must not count as an answer.
    return (logits.argmax(dim=1) == labels) & logits.isfinite().all(dim=1)


def require_finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise InputError(
            "The model returns NaN or infinite logits, so no figure would mean anything. "
            "Check its weights; if it was trained here, lower train.hparams.lr."
        )
    return logits


def placement(tensors: Sequence[Tensor]) -> tuple[torch.device, torch.dtype]:
    """Return the device and the precision of a model with these weights. Refuses half precision."""
    dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    if {torch.float16, torch.bfloat16} & set(dtypes):
        raise InputError(
            "The model is in half precision, where vanishing gradients pass for robustness. "
            "Pass model.float()."
        )
    device = tensors[0].device if tensors else torch.device("cpu")
    return device, dtypes[0] if dtypes else torch.float32


class ModelWrapper:
    """Calls the model, and shields the caller and the model from each other's writes."""

    def __init__(self, model: nn.Module) -> None:
        self.device, self._dtype = placement([*model.parameters(), *model.buffers()])
        self.random = False
        self.probabilities = False
        self.tally: Counter[str] = Counter()
        self.warnings: list[str] = []
        # Told the size of each batch that passes through.
        self.on_pass: Callable[[int], None] = lambda count: None
        # Whoever has the images fits it to them.
        self.chunker = Chunker(500)
        self._model = model

    def fit_chunks(self, images: Images) -> Chunker:
        """Size the chunks for these images and, where it says what one costs it, for the model."""
        self.chunker = Chunker.fitting(images, self.device)
        if self.device.type == "cpu" and (largest := getattr(self._model, "largest_batch", None)):
            self.chunker.size = min(self.chunker.size, largest(_CPU_BYTES))
        return self.chunker

    def __call__(self, images: Tensor) -> Tensor:
        logits = self._model(images.to(self._dtype, copy=True))
        if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"The model must return N×K logits for two or more classes, not {found}. "
                "Wrap it in a module that does."
            )
        self.on_pass(len(images))
        if images.requires_grad and not logits.requires_grad:
            # The model cuts the graph. A zero gradient lets the black-box attack have its turn.
            logits = logits + 0 * images.flatten(1)[:, :1]
        return logits.to(torch.float32, copy=True)

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """Return the logits for any number of images, in chunks."""
        return self.chunker.apply(lambda chunk: (self(chunk),), images)[0]

    def right(self, images: Tensor, labels: Tensor) -> Tensor:
        passes = VOTES if self.random else 1
        votes = torch.stack([is_right(self.logits(images), labels) for _ in range(passes)])
        return 2 * votes.sum(dim=0) > passes

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards."""
    cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if cuda else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def seeded_everywhere(seed: int, device: torch.device) -> Iterator[None]:
    """Seed NumPy's and Python's global generators as well as torch's, and put them back."""
    with seeded(seed, device), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        yield


def generator_states(device: torch.device) -> bytes:
    """Return a value that changes with any draw from the global generators."""
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return pickle.dumps(
        ([each.numpy() for each in states], np.random.get_state(), random.getstate())
    )


@contextmanager
def float32_arithmetic(*, tf32: bool) -> Iterator[None]:
    """Set whether a GPU may round to TF32, as cuDNN's convolutions do by default."""
    flags: Any = torch.backends
    backends = (flags.cuda.matmul, flags.cudnn.conv, flags.cudnn.rnn, flags.mkldnn.matmul)
    with ExitStack() as stack:
        for backend in backends:
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # torch has older switches too, and reading one raises if the two kinds disagree.
        with suppress(RuntimeError):
            stack.callback(setattr, flags.cudnn, "allow_tf32", flags.cudnn.allow_tf32)
            flags.cudnn.allow_tf32 = tf32
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if tf32 else "highest")
        for backend in backends:
            backend.fp32_precision = "tf32" if tf32 else "ieee"
        yield


@contextmanager
def frozen_model(model: nn.Module, seed: int) -> Iterator[ModelWrapper]:
    subject = ModelWrapper(model)
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for parameter in model.parameters():
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
        model.eval().requires_grad_(False)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast(subject.device.type, enabled=False))
        stack.enter_context(seeded(seed, subject.device))
        if subject.device.type == "cuda":
            stack.enter_context(float32_arithmetic(tf32=False))
        yield subject
