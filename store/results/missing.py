"""The runs that were asked for and have not succeeded, in the lines that they belong to."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from shiftproof.core.catalogue.configs import RunSettings
from shiftproof.core.hashing import digest
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db.tables import Status, results, runs
from shiftproof.store.results import limits
from shiftproof.store.results.limits import require_few, where_in
from shiftproof.store.results.queries import TRAINED, UPLOADED, Filters
from shiftproof.store.results.series import Series, TableKey, upload_of

_ANYWHERE = {"held_out": None, "seed": None}


class Unfinished(NamedTuple):
    """Runs that differ only in held-out domain and seed."""

    run: RunSettings
    places: list[tuple[str, int]]


def unfinished_runs(connection: Connection, ids: set[str], filters: Filters) -> list[Unfinished]:
    if picks_models(filters):
        return []
    query = select(runs.c.settings).where(runs.c.status != Status.SUCCEEDED)
    query = query.where(runs.c.parent_id.is_(None), ~exists().where(results.c.run_id == runs.c.id))
    query = query.order_by(runs.c.serial).limit(limits.MAX_ROWS + 1)
    wanted = {name: set(getattr(filters, name)) for name in ("algorithm", "held_out", "seed")}
    wanted["epsilon"] = set(filters.train_epsilon)
    found: dict[str, Unfinished] = {}
    for count, (settings,) in enumerate(where_in(connection, query, runs.c.experiment_id, ids), 1):
        require_few(count, limits.MAX_ROWS, "unfinished runs")
        model = settings["model"]
        if all(model[name] in values for name, values in wanted.items() if values):
            if (key := repr(settings | {"model": model | _ANYWHERE})) not in found:
                found[key] = Unfinished(RUN_SETTINGS.validate_python(settings), [])
            found[key].places.append((model["held_out"], model["seed"]))
    return list(found.values())


def add_missing(grouped: dict[TableKey, list[Series]], unfinished: list[Unfinished]) -> None:
    """Record the runs that have not succeeded: they may be the poor ones."""
    lines: dict[TableKey, dict[str, list[Series]]] = {}
    added = 0
    for run, places in unfinished:
        training = _training(run)
        for subject in filter(grouped.__contains__, _subjects(run)):
            if subject not in lines:
                lines[subject] = defaultdict(list)
                for series in grouped[subject]:
                    lines[subject][_line(_training(series.run), series.run, subject)].append(series)
            if not (own := lines[subject][_line(training, run, subject)]):
                require_few(added := added + 1, limits.MAX_ROWS, "unfinished settings")
                own.append(Series("", run.model.algorithm, run, {}, {}, [], set()))
                grouped[subject] += own
            for series in own:
                for held_out, seed in places:
                    if seed not in series.trials.get(held_out, {}):  # else another run has made it
                        series.missing.setdefault(held_out, set()).add(seed)


def _training(run: RunSettings) -> str:
    upload = upload_of(run)
    model = [run.model.identifying() | _ANYWHERE, upload and upload.id]
    return digest([model, run.draws, run.max_examples, run.shortcuts])


def _line(training: str, run: RunSettings, subject: TableKey) -> str:
    """Return what stands, within a table, for the `setting_id` that only a finished run has."""
    return training + repr(kind_of(run.measure).line_settings(run.measure, subject.row_key))


def _subjects(run: RunSettings) -> Iterator[TableKey]:
    """Yield the tables that the run would give rows for."""
    recipe, origin = run.model, UPLOADED if upload_of(run) else TRAINED
    for key in kind_of(run.measure).expected_rows(run.measure):
        yield TableKey._make(
            (recipe.dataset, recipe.backbone, recipe.selection, *key, origin, recipe.row_protocol)
        )


def picks_models(filters: Filters) -> bool:
    return bool(filters.run_id or filters.model_id or filters.evaluation_id)
