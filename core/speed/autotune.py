"""The precision and the compilation that a GPU trains with, chosen by timing real steps."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import inf, isclose
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shiftproof.core.catalogue.configs import BFLOAT16, FLOAT32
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
_LEAST_COSINE = 0.5

# Trains from the first weights, and gives each step's loss. Its first step moves the network, and
# it puts the weights back when it is closed.
TrialRun = Callable[[], Generator[Tensor, None, None]]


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
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a later step may call it in a way that no trial did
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
    first_loss: float
    # Of the featurizer's weights.
    first_gradient: Tensor


def precisions(device: torch.device) -> list[str]:
    """Return the precisions beside float32 that the device has hardware for."""
    modern = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return [TF32, BFLOAT16] if modern else []


def fastest(
    featurizer: nn.Module, trial_run: TrialRun, allowed: Sequence[str], steps: int
) -> ModeRunner:
    """Time each mode, and return the fastest that takes the step that float32 does."""
    plain = _tried(ModeRunner(featurizer, ComputeMode()), trial_run)

    def better(best: Trial, mode: ComputeMode) -> Trial:
        try:
            trial = _tried(ModeRunner(featurizer, mode), trial_run)
            alike = _alike(trial, plain)
        except Exception as error:  # compilers raise many kinds
            log.info("Passed over %s: %s", mode, _cause(error))
            return best
        if not alike:
            log.info("Passed over %s: its step is not that of %s", mode, FLOAT32)
            return best
        return trial if trial.seconds * _LEAST_GAIN < best.seconds else best

    best = plain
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
    torch.cuda.empty_cache()


def _alike(trial: Trial, plain: Trial) -> bool:
    """Return whether two trials took about the same step. A compiler draws other dropout."""
    mine, theirs = trial.first_gradient, plain.first_gradient
    aligned = bool(torch.cosine_similarity(mine, theirs, dim=0) > _LEAST_COSINE)
    return aligned and isclose(trial.first_loss, plain.first_loss, rel_tol=0.1, abs_tol=0.01)


def _tried(runner: ModeRunner, trial_run: TrialRun) -> Trial:
    steps = trial_run()

    def taken(count: int) -> list[float]:
        losses = []
        for _ in range(count):
            with runner.engaged():
                losses.append(next(steps))
        return torch.stack(losses).tolist()  # this waits for the device

    try:
        (first,) = taken(1)
        slopes = [each.grad for each in runner.featurizer.parameters() if each.grad is not None]
        gradient = torch.cat([each.flatten() for each in slopes] or [torch.zeros(1)]).cpu()
        taken(_WARM_STEPS - 1)
        start = time.perf_counter()
        finite = all(abs(loss) < inf for loss in taken(_TIMED_STEPS))
        seconds = (time.perf_counter() - start) / _TIMED_STEPS
    finally:
        steps.close()
    log.info("A step in %s takes %.1f ms", runner.mode, 1000 * seconds)
    return Trial(runner, seconds if finite else inf, first, gradient)


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
