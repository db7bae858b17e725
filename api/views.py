"""Experiments, runs and draws as the API shows them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from shiftproof.core.catalogue.configs import RunSettings, TrainingConfig
from shiftproof.core.text.numbers import counted
from shiftproof.spec.kinds.corruptions import CORRUPTED
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.spec.serialization import RUN_SETTINGS, TRAINING_CONFIG
from shiftproof.store.db.tables import UNFINISHED, Status
from shiftproof.store.experiments.dry_run import DryRunEntry
from shiftproof.store.experiments.forecast import Basis, Forecast
from shiftproof.store.experiments.progress import ExperimentProgress
from shiftproof.store.experiments.queries import StoredExperiment, run_status
from shiftproof.store.experiments.run_pages import Row, RunPage, fitting
from shiftproof.store.queue.workers import Availability

Fields = dict[str, Any]


class DrawSettings(BaseModel):
    """One training of a sweep."""

    draw: int
    left_out: str | None = Field(description="Under leave_one_out: the source that it lacks")
    batch_size: int
    hparams: dict[str, int | float]


class Cell(BaseModel):
    """One cell of the grid. With a `sigma` it is certified, and otherwise attacked."""

    dataset: str
    algorithm: str = Field(description="Empty for an uploaded model")
    model: str | None = Field(None, description="An uploaded model's name")
    backbone: str
    held_out: str
    seed: int
    protocol: str = Field(description="Empty where no model is selected")
    epsilon: float | None
    sigma: float | None
    smoothing: str | None
    train: Fields = Field(description="In a sweep, those of draw 0")
    search: Fields
    evaluate: Fields | None
    certify: Fields | None
    distances: Fields | None = Field(
        None,
        description="Set if it measures a distance; the fields above then describe the network",
    )


class Reuse(BaseModel):
    model_id: str | None
    reused: bool = Field(description="Nothing is trained for it: that has been done already")
    error: str | None


class State(Reuse):
    id: str
    status: Status
    stage: str | None = Field(description="What it is doing, while it runs")
    progress: float = Field(description="From 0 to 1, over the whole run")
    seconds_left: float | None = Field(description="An estimate, while it runs")
    attempt: int = Field(description="1 on the first try, and 0 before it")
    started_at: datetime | None
    finished_at: datetime | None


_STATE_FIELDS = tuple(State.model_fields)


class Draw(DrawSettings, State):
    score: float | None = Field(None, description="What the selection rule gave this draw")
    step: int | None = Field(None, description="The checkpoint that has that score")
    selected: bool


class Run(Cell, State):
    selected_draw: int | None
    draws: list[Draw] = Field(description="A sweep's children; empty if there is one training")

    @classmethod
    def of(cls, row: Row, children: Sequence[Row]) -> Self:
        choice = row["choice"] or {"draw": None, "ranking": []}
        ranking = {each["draw"]: each for each in choice["ranking"]}
        draws = []
        for child in children:
            settings = _draw(TRAINING_CONFIG.validate_python(child["settings"]))
            standing = ranking.get(settings["draw"], {})
            selected = settings["draw"] == choice["draw"]
            draws.append(Draw(**state_of(child), **settings | standing, selected=selected))
        state = state_of(row, children)
        cell = _cell(RUN_SETTINGS.validate_python(row["settings"]))
        return cls(**cell, **state, selected_draw=choice["draw"], draws=draws)

    @classmethod
    def all_of(cls, page: RunPage) -> list[Self]:
        return [cls.of(row, page.children.get(row["id"], [])) for row in page.cells]


class Overall(BaseModel):
    id: str
    status: Status
    counts: dict[Status, int] = Field(description="Its runs, by status")
    progress: float = Field(description="From 0 to 1; each run and draw counts alike")
    seconds_left: float | None = Field(description="An estimate, if it keeps the workers it has")
    notice: str | None = Field(description="Why some of its runs cannot start, or have stalled")

    @staticmethod
    def fields_of(experiment_id: str, found: ExperimentProgress, workers: Availability) -> Fields:
        shown = _pick(vars(found), "status counts progress seconds_left")
        return shown | {"id": experiment_id, "notice": " ".join(_notices(found, workers)) or None}


def _notices(found: ExperimentProgress, workers: Availability) -> Iterator[str]:
    if silent := sum(run.id in workers.silent_runs for run in found.running):
        yield (
            f"The worker has gone silent on {counted(silent, 'run')}. Unless it comes back, the "
            "next free worker goes on from the last checkpoint."
        )
    served = workers.datasets
    if lacking := [
        f"all {size:,} images of {name}" if name in served else name
        for name, size in found.waiting_for.items()
        if served.get(name, -1) < size
    ]:
        yield f"No running worker has {', '.join(lacking)}." if served else "No worker is running."


class Experiment(Overall):
    created_at: datetime
    spec: Fields
    runs: list[Run] = Field(description="The first page: up to 1,000 runs and draws")
    next_runs: str | None = Field(description="The `cursor` for the rest, at its /runs")

    @classmethod
    def of(cls, stored: StoredExperiment, workers: Availability) -> Self:
        return cls(
            **cls.fields_of(stored.id, stored.standing, workers),
            created_at=stored.created_at,
            spec=stored.spec,
            runs=Run.all_of(stored.runs),
            next_runs=None if stored.runs.next is None else str(stored.runs.next),
        )


class PlannedDraw(DrawSettings, Reuse):
    pass


class PlannedRun(Cell, Reuse):
    draws: list[PlannedDraw]
    measured: list[str] = Field(description="The environments whose figures would be reused")

    @classmethod
    def of(cls, run: DryRunEntry) -> Self:
        draws = [
            PlannedDraw(
                **_draw(child.recipe),
                reused=child.reused,
                model_id=child.model_id,
                error=child.error,
            )
            for child in run.children
        ]
        return cls(
            **_cell(run.settings),
            reused=not run.new,
            model_id=run.model_id,
            error=run.error,
            draws=draws,
            measured=run.measured,
        )


class DryRun(BaseModel):
    spec: Fields
    runs: list[PlannedRun] = Field(description="One page: up to 1,000 runs and draws")
    next_runs: str | None = Field(description="The `cursor` with which to post it for the rest")
    total_runs: int
    new_trainings: int
    reused_trainings: int
    same_as: str | None = Field(description="A recent experiment that has this very spec")
    new_bytes: int = Field(description="Roughly what it would add to the artifact store")
    device_seconds: float = Field(description="Roughly how long it would take one device")
    pace: Basis = Field(description="Whether that rests on recent runs here, or on an assumption")

    @classmethod
    def of(
        cls,
        spec: Fields,
        runs: Sequence[DryRunEntry],
        needs: Forecast,
        same_as: str | None,
        start: int,
    ) -> Self:
        end = start + fitting(len(run.children) for run in runs[start:])
        return cls(
            same_as=same_as,
            spec=spec,
            runs=list(map(PlannedRun.of, runs[start:end])),
            next_runs=str(end) if end < len(runs) else None,
            total_runs=len(runs),
            new_bytes=needs.bytes,
            device_seconds=needs.device_seconds,
            pace=needs.basis,
            new_trainings=sum(run.new for run in runs),
            reused_trainings=sum(run.found for run in runs),
        )


def state_of(row: Row, children: Sequence[Row] = ()) -> Fields:
    own = {name: row[name] for name in _STATE_FIELDS}
    return own | _with_children(row, children) if children else own


def _with_children(row: Row, children: Sequence[Row]) -> Fields:
    """Return a parent's status and progress. To a user it has begun once a child has."""
    waiting = [child for child in children if child["status"] in UNFINISHED]
    ended = len(children) - len(waiting)
    done = sum(
        each["progress"] if each["status"] in (*UNFINISHED, Status.CANCELLED) else 1
        for each in children
    )
    starts = [each["started_at"] for each in (row, *children) if each["started_at"]]
    state = {
        "status": run_status(row, children),
        "progress": (done + row["progress"]) / (len(children) + 1),
        "attempt": max(row["attempt"], bool(starts)),
        "started_at": min(starts, default=None),
    }
    if state["status"] != row["status"]:
        state["stage"] = f"searching: {ended} of {len(children)} trainings done"
    return state


def _draw(recipe: TrainingConfig) -> Fields:
    return {name: getattr(recipe, name) for name in DrawSettings.model_fields}


def _cell(run: RunSettings) -> Fields:
    model, measure = vars(run.model), vars(run.measure)
    measure = measure.get("options", measure) if kind_of(run.measure) is CORRUPTED else measure
    kind = kind_of(run.measure)
    return _pick(model, "dataset algorithm backbone seed") | {
        "model": run.given and run.given.name,
        "held_out": model["held_out"] if run.trains or run.given else "",
        "protocol": run.model.row_protocol,
        "sigma": measure.get("sigma"),
        "smoothing": measure.get("smoothing"),
        "epsilon": measure.get("epsilon", model["epsilon"]),
        "train": _pick(
            model,
            "recipe init steps batch_size image_size weights checkpoint_every precision augment "
            "optimiser schedule averaging resolution stages sources hparams",
        ),
        "search": {
            "draws": run.draws,
            "selection": run.model.selection,
            "metric": run.model.selection_metric,
            "searched": run.searched,
            "max_examples": run.model.validation_examples,
            "halving": run.halving,
        },
        **dict.fromkeys(("evaluate", "certify", "distances")),
        kind.view_field: kind.view(run),
    }


def _pick(values: Mapping[str, Any], names: str) -> Fields:
    return {name: values[name] for name in names.split()}
