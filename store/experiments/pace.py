"""How fast the workers have been, as seconds for a run's estimated cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, func, select

from shiftproof.store.db.tables import Status, attempts, now, runs

TRAINING_STAGE = "training"
_PREPARING_STAGES = ("reading the data", "loading the model")

# Runs from before schema 0011 have no cost, and count alike.
TRAINING = func.coalesce(runs.c.training_flops, 1).label("training")
MEASURING = func.coalesce(runs.c.measuring_flops, 1).label("measuring")


class Cost(NamedTuple):
    """Some runs, and their floating-point operations in all."""

    runs: float
    training: float
    measuring: float


class Timing(NamedTuple):
    """The seconds that one run took over its cost. A part that it reused has neither."""

    cost: Cost
    overhead: float
    training: float
    measuring: float
    # It was expected to train, and found its model stored.
    spared: bool = False


@dataclass(frozen=True)
class Pace:
    # Seconds for each run, and for each operation of the two parts.
    overhead: float
    training: float
    measuring: float

    @classmethod
    def of(cls, timings: Sequence[Timing]) -> "Pace":
        """Fit a pace, in which long runs count most. A part not yet seen gets the other's rate."""
        training = _rate((each.training, each.cost.training) for each in timings)
        measuring = _rate((each.measuring, each.cost.measuring) for each in timings)
        overheads = [each.overhead for each in timings if each.cost.runs]
        return cls(median(overheads or [0]), training or measuring, measuring or training)

    def seconds(self, cost: Cost) -> float:
        work = cost.training * self.training + cost.measuring * self.measuring
        return cost.runs * self.overhead + work


def finished(
    connection: Connection, chosen: ColumnElement[bool], limit: int
) -> list[tuple[str, Timing]]:
    """Return the backbone and timing of the latest runs that did their work in one attempt."""
    settings = runs.c.settings
    backbone = func.coalesce(
        settings["backbone"].as_string(), settings[("model", "backbone")].as_string()
    )
    whole = (runs.c.status == Status.SUCCEEDED) & (runs.c.attempt == 1)
    query = (
        select(runs.c.started_at, runs.c.finished_at, TRAINING, MEASURING)
        .add_columns(backbone.label("backbone"), attempts.c.provenance["stages"].label("stages"))
        .join(attempts, attempts.c.run_id == runs.c.id)
        .where(chosen, whole)
        .order_by(attempts.c.serial.desc())
    )
    return [(row.backbone, _timing(row)) for row in connection.execute(query.limit(limit))]


def projected(run: Row[Any], overhead: float, spared: bool) -> Timing:
    """Return the timing that a running run's own estimate implies."""
    seconds = max(0, (now() - run.started_at).total_seconds() + run.seconds_left - overhead)
    cost = Cost(0, 0 if spared else run.training, run.measuring)
    each = seconds / (cost.training + cost.measuring or 1)
    return Timing(cost, 0, each * cost.training, each * cost.measuring)


def _timing(row: Row[Any]) -> Timing:
    stages = [each for each in row.stages or () if each["stage"] not in _PREPARING_STAGES]
    training = sum(each["seconds"] for each in stages if each["stage"] == TRAINING_STAGE)
    measuring = sum(each["seconds"] for each in stages if each["stage"] != TRAINING_STAGE)
    overhead = max(0, (row.finished_at - row.started_at).total_seconds() - training - measuring)
    cost = Cost(1, row.training * bool(training), row.measuring * bool(measuring))
    return Timing(cost, overhead, training, measuring, bool(row.training) and not training)


def _rate(parts: Iterable[tuple[float, float]]) -> float:
    known = [(seconds, flops) for seconds, flops in parts if flops]
    return sum(seconds for seconds, _ in known) / (sum(flops for _, flops in known) or 1)
