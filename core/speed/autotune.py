"""The precision and the compilation that a GPU trains with, chosen by timing real steps."""

import gc
import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import inf, isclose
from statistics import fmean, median
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shiftproof.core.catalogue.configs import BFLOAT16, FLOAT32
from shiftproof.core.chunks import is_out_of_memory
from shiftproof.core.model_wrapper import float32_arithmetic
from shiftproof.core.speed.conv_fusion import replaced

log = logging.getLogger(__name__)

TF32 = "tf32"
# Each way to compile, and torch's name for it.
COMPILED = {"torch.compile": "default", "torch.compile and CUDA graphs": "reduce-overhead"}
# Even, since some algorithms have two kinds of step. Graphs are recorded in the first few.
_WARM_STEPS, _TIMED_STEPS = 4, 4
TRIAL_STEPS = _WARM_STEPS + _TIMED_STEPS
# Compiling both ways takes minutes, which a shorter training would not win back.
_WORTH_COMPILING = 600.0
# Less exact arithmetic must earn its place by more than a timing's noise.
_LEAST_GAIN = 1.05
# Sound bfloat16 flips some ReLUs, which takes a pretrained ResNet-50's cosine down to 0.9.
_LEAST_COSINE = 0.8
_LOSS_TOLERANCE, _SCALE_TOLERANCE = 0.02, 0.2

# Trains from the first weights, and gives each step's loss. It puts them back when it is closed.
TrialRun = Callable[[], Generator[Tensor, None, None]]
# Returns a loss on a few images, with nothing random in it and no attack, whose signs would turn
# on rounding.
Probe = Callable[[], Tensor]


@dataclass(frozen=True)
class ComputeMode:
    precision: str = FLOAT32
    compiler: str | None = None

    def __str__(self) -> str:
        return self.precision + f", with {self.compiler}" * bool(self.compiler)


class ModeRunner:
    """Run a featurizer in a compute mode. The weights, head and losses stay float32."""

    def __init__(self, featurizer: nn.Module, mode: ComputeMode) -> None:
        self.mode = mode
        self.featurizer = featurizer
        self._eager = featurizer.forward
        self._compiled: Callable[[Tensor], Tensor] | None = None
        if mode.compiler:
            self._compiled = torch.compile(self._cast, mode=COMPILED[mode.compiler], dynamic=False)

    @contextmanager
    def engaged(self) -> Iterator[None]:
        """Apply the mode for one step. Outside it, the network computes as it did before."""
        with ExitStack() as stack:
            if next(self.featurizer.parameters(), torch.empty(0)).is_cuda:
                cudnn: Any = torch.backends.cudnn
                stack.enter_context(float32_arithmetic(tf32=self.mode.precision != FLOAT32))
                stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
                cudnn.benchmark = True
            if self._compiled:
                torch.compiler.cudagraph_mark_step_begin()
            if self._compiled or self.mode.precision == BFLOAT16:
                stack.enter_context(replaced(self.featurizer, self._forward))
            yield

    def _forward(self, images: Tensor) -> Tensor:
        if self._compiled:
            try:
                return self._compiled(images).clone()  # a graph's next replay overwrites its output
            except Exception as error:  # a later step may call it in a way that no trial did
                if is_out_of_memory(error, for_certain=True):
                    raise
                log.warning("Going on without %s: %s", self.mode.compiler, _cause(error))
                self._compiled, self.mode = None, replace(self.mode, compiler=None)
        return self._cast(images)

    def _cast(self, images: Tensor) -> Tensor:
        halved = self.mode.precision == BFLOAT16
        with torch.autocast(images.device.type, torch.bfloat16, enabled=halved):
            features: Tensor = self._eager(images)
        return features.to(images.dtype)


class Trial(NamedTuple):
    runner: ModeRunner
    seconds: float


class Answer(NamedTuple):
    """What a mode makes of the probe."""

    loss: float
    # Of each of the featurizer's weights.
    gradients: list[Tensor]


def precisions(device: torch.device) -> list[str]:
    """Return the precisions beside float32 that the device has hardware for."""
    modern = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return [TF32, BFLOAT16] if modern else []


def fastest(
    featurizer: nn.Module, trial_run: TrialRun, probe: Probe, allowed: Sequence[str], steps: int
) -> ModeRunner:
    """Time each mode, and return the fastest that answers the probe as float32 does."""
    plain = ModeRunner(featurizer, ComputeMode())
    reference = _answer(plain, probe)

    def better(best: Trial, mode: ComputeMode) -> Trial:
        torch.cuda.empty_cache()
        try:
            runner = ModeRunner(featurizer, mode)
            if not _alike(_answer(runner, probe), reference):
                log.warning("Passed over %s: its loss or gradient is not that of %s", mode, FLOAT32)
                return best
            trial = Trial(runner, _seconds_per_step(runner, trial_run))
        except Exception as error:  # compilers raise many kinds
            log.info("Passed over %s: %s", mode, _cause(error))
            return best
        return trial if trial.seconds * _LEAST_GAIN < best.seconds else best

    try:
        best = Trial(plain, _seconds_per_step(plain, trial_run))
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        log.info("A step in %s does not fit into memory", FLOAT32)
        best = Trial(plain, inf)
    for precision in allowed:
        best = better(best, ComputeMode(precision))
    if inf > best.seconds * steps > _WORTH_COMPILING:
        for mode in [ComputeMode(best.runner.mode.precision, compiler) for compiler in COMPILED]:
            best = better(best, mode)
        forget_compiled()  # the winner's comes back from torch's cache on disk
    log.info("Training in %s", best.runner.mode)
    return best.runner


def forget_compiled() -> None:
    """Free the compiled graphs, which hold a step's memory and are limited in number."""
    torch.compiler.reset()
    gc.collect()  # or a forked loader might collect them, where CUDA cannot be called
    torch.cuda.empty_cache()


def _answer(runner: ModeRunner, probe: Probe) -> Answer:
    weights = [each for each in runner.featurizer.parameters() if each.requires_grad]
    with runner.engaged():
        loss = probe()
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True) if weights else ()
    return Answer(loss.item(), [each.flatten().cpu() for each in gradients])


def _alike(found: Answer, reference: Answer) -> bool:
    """Return whether two answers differ only by rounding.

    Each layer's gradient counts equally: the whole one is ruled by a few that round badly.
    """
    if not isclose(found.loss, reference.loss, rel_tol=_LOSS_TOLERANCE):
        return False
    both = zip(found.gradients, reference.gradients, strict=True)
    cosines, scales = [], []
    for mine, theirs in ((a.double(), b.double()) for a, b in both if b.any()):
        cosines.append(float(torch.cosine_similarity(mine, theirs, dim=0, eps=1e-100)))
        scales.append(float(mine.norm() / theirs.norm()))
    return not cosines or (
        fmean(cosines) > _LEAST_COSINE and isclose(median(scales), 1, rel_tol=_SCALE_TOLERANCE)
    )


def _seconds_per_step(runner: ModeRunner, trial_run: TrialRun) -> float:
    """Time a mode's steps. One whose loss is not finite takes for ever."""
    steps = trial_run()

    def taken(count: int) -> list[float]:
        losses = []
        for _ in range(count):
            with runner.engaged():
                losses.append(next(steps))
        return torch.stack(losses).tolist()  # this waits for the device

    try:
        taken(_WARM_STEPS)
        start = time.perf_counter()
        finite = all(abs(loss) < inf for loss in taken(_TIMED_STEPS))
        seconds = (time.perf_counter() - start) / _TIMED_STEPS
    finally:
        steps.close()
    log.info("A step in %s takes %.1f ms", runner.mode, 1000 * seconds)
    return seconds if finite else inf


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
