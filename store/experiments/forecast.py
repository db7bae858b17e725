"""The room and the time that a plan needs."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shiftproof.spec.cost import CPU_FLOPS, GPU_FLOPS
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import runs
from shiftproof.store.experiments import pace
from shiftproof.store.experiments.dry_run import DryRunEntry
from shiftproof.store.experiments.pace import Pace, Timing
from shiftproof.store.queue import workers

Basis = Literal["measured", "assumed_cpu", "assumed_gpu"]

_RECENT_RUNS = 200
# A shorter stage is mostly its own start, and says little about a long one.
_TELLING_SECONDS = 10
_OVERHEAD_SECONDS = 0.5


@dataclass(frozen=True)
class Forecast:
    # What stays in the artifact store.
    bytes: int
    device_seconds: float
    basis: Basis


def forecast(database: Database, entries: Sequence[DryRunEntry]) -> Forecast:
    """Add up the work that is not stored yet, at the pace of recent runs of each backbone."""
    timings: dict[str, list[Timing]] = defaultdict(list)
    with database.read() as connection:
        costed = runs.c.training_flops.is_not(None)
        for backbone, timing in pace.finished(connection, costed, _RECENT_RUNS):
            timings[backbone] += _telling(timing)
    paces = {backbone: Pace.of(own) for backbone, own in timings.items() if own}
    on_gpu = _has_gpu(database)
    rate = 1 / (GPU_FLOPS if on_gpu else CPU_FLOPS)
    assumed = Pace(_OVERHEAD_SECONDS, rate, rate)
    used = [paces.get(each.settings.model.backbone, assumed) for each in entries]
    seconds = sum(own.seconds(each.cost) for own, each in zip(used, entries, strict=True))
    guessed: Basis = "assumed_gpu" if on_gpu else "assumed_cpu"
    basis = guessed if assumed in used else "measured"
    return Forecast(sum(each.bytes for each in entries), seconds, basis)


def _telling(timing: Timing) -> list[Timing]:
    """Return the timing without its short parts, or nothing if both are short."""
    if timing.training < _TELLING_SECONDS:
        timing = timing._replace(cost=timing.cost._replace(training=0))
    if timing.measuring < _TELLING_SECONDS:
        timing = timing._replace(cost=timing.cost._replace(measuring=0))
    return [timing] if timing.cost.training or timing.cost.measuring else []


def _has_gpu(database: Database) -> bool:
    """Whether a worker has one or, with no worker running, whether this host does."""
    devices = {each.device for each in workers.listed(database) if each.device}
    return devices != {"cpu"} if devices else shutil.which("nvidia-smi") is not None
