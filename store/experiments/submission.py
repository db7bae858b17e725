"""Turn a plan into an experiment's rows, and queue them."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import select

from shiftproof.core.catalogue.configs import PUBLISHED, RunSettings
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.search import is_sweep, trainings
from shiftproof.core.errors import InputError, about
from shiftproof.spec import cache_keys, train_defaults
from shiftproof.spec.cost import CostEstimator
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.spec.plan import Plan
from shiftproof.spec.stored_model import StoredModel, require_fitting
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import experiments, now, runs
from shiftproof.store.models.discarding import DISCARDED, is_discarded
from shiftproof.store.models.feature_models import named_model, require_models
from shiftproof.store.models.uploaded_models import COST
from shiftproof.store.queue.dataset_availability import anywhere

_MOST_COMPARED = 500


@dataclass(frozen=True)
class Draft:
    plan: Plan
    row: dict[str, Any]
    runs: list[dict[str, Any]]

    def store(self, database: Database, idempotency_key: str | None = None) -> str:
        """Queue its runs. A key that was seen before gives that experiment's id instead."""
        require_models(database, self.plan.runs)
        adding = database.insert_if_new(experiments).values(
            **self.row, idempotency_key=idempotency_key
        )
        named = {name for run in self.plan.runs for name in _named_by(run) if name}
        with database.write() as connection:
            if named and is_discarded(connection, named):  # since the spec was checked
                raise InputError(f"the model that it names is gone: {DISCARDED}")
            if added := connection.scalar(adding.returning(experiments.c.id)):
                shared = {"experiment_id": added, "priority": self.plan.spec["priority"]}
                database.insert_many(connection, runs, self.runs, shared)
                return str(added)
            earlier = connection.execute(
                select(experiments).where(experiments.c.idempotency_key == idempotency_key)
            ).one()
        if not _is_same_spec(earlier.spec, self.plan):
            raise InputError(
                f"this key was used for another spec, in experiment {earlier.id}. Use a new key.",
                field="Idempotency-Key",
            )
        return str(earlier.id)


def check_data(
    database: Database, root: Path, planned: Plan, model: StoredModel | None
) -> dict[str, Contents]:
    """Return what each dataset holds. Raises `InputError` if one cannot be used as planned."""
    targets = dict.fromkeys((run.model.dataset, run.model.held_out) for run in planned.runs)
    with about("dataset"):
        contents = {name: anywhere(database, DATASETS[name], root) for name in dict(targets.keys())}
    if model:
        for name, held_out in targets:
            require_fitting(model, DATASETS[name], contents[name], held_out)
        return contents
    for name, each in contents.items():
        if planned.spec["protocol"] == PUBLISHED and (each.groups or each.splits):
            raise InputError(
                f"the published protocol would break up the groups or the split of {name}, and "
                "so train on what is scored. Leave the field out.",
                field="protocol",
            )
    with about("held_out"):
        sources = {run.model.dataset: run.model.sources for run in planned.runs if run.trains}
        for name, held_out in targets:
            contents[name].holding_out(held_out, sources.get(name))
    return contents


def draft(
    plan: Plan,
    contents: Mapping[str, Contents] | None = None,
    posted: object = None,
    model: StoredModel | None = None,
) -> Draft:
    """Build an experiment's rows. A worker must have as many images as `contents` has."""
    sizes = {name: each.size for name, each in (contents or {}).items()}
    costs, rows, trained = estimators(plan, contents or {}, model), [], set()
    for run in plan.runs:
        dataset = run.model.dataset
        for row in rows_of(run, costs[dataset], sizes.get(dataset, 0)):
            # Only the first run that needs a training pays for it.
            if (work := (row["training_key"], is_sweep(run) and not row["parent_id"])) in trained:
                row["training_flops"] = 0
            trained.add(work)
            rows.append(row)
    row = {"id": _new_id(), "spec": plan.spec, "posted": posted, "created_at": now()}
    return Draft(plan, row, rows)


def estimators(
    plan: Plan, contents: Mapping[str, Contents], model: StoredModel | None
) -> dict[str, CostEstimator]:
    """Return the estimator of costs on each of the plan's datasets."""
    flops = (model["recipe"].get(COST) or {}).get("flops") if model else None
    return {
        name: CostEstimator((contents.get(name) or DATASETS[name]).domains, flops)
        for name in {run.model.dataset for run in plan.runs}
    }


def same_as(database: Database, plan: Plan) -> str | None:
    """Return the latest experiment with this very spec, among the recent ones."""
    query = select(experiments.c.id, experiments.c.spec).order_by(experiments.c.serial.desc())
    with database.read() as connection:
        recent = connection.execute(query.limit(_MOST_COMPARED)).all()
    return next((str(row.id) for row in recent if row.spec == plan.spec), None)


def rows_of(run: RunSettings, costs: CostEstimator, images: int = 0) -> Iterator[dict[str, Any]]:
    run_id, training = _new_id(), cache_keys.model_key(run)
    first_step = next(kind_of(run.measure).steps(run.measure))
    own = {
        "id": run_id,
        "parent_id": None,
        "dataset": run.model.dataset,
        "images": images,
        "settings": run,
        "training_key": training,
        "measuring_key": cache_keys.measuring_key(training, first_step),
        # So that `clean` spares it.
        "model_id": run.given.id if run.given else named_model(run),
        "reused": run.given is not None,
        "training_flops": costs.own_training(run),
        "measuring_flops": costs.measuring(run),
    }
    yield own
    for recipe in trainings(run) if is_sweep(run) else ():
        child = {"id": _new_id(), "parent_id": run_id, "settings": recipe, "model_id": None}
        child |= {"training_key": cache_keys.training_key(recipe), "measuring_key": None}
        yield own | child | {"training_flops": costs.training(recipe), "measuring_flops": 0}


def _named_by(run: RunSettings) -> tuple[str | None, ...]:
    return (run.given.id,) if run.given else (run.model.init, named_model(run))


def _is_same_spec(stored: dict[str, Any], plan: Plan) -> bool:
    """Compare two filled specs. The stored one may be from before some of their fields."""
    posted = plan.spec
    if posted["train"] and posted["train"].get("recipe") == PUBLISHED and stored["train"]:
        stored = stored | {"train": {"recipe": PUBLISHED} | stored["train"]}
    if "protocol" in stored:
        return stored == posted
    posted = {name: value for name, value in posted.items() if name != "protocol"}
    posted["train"] = posted["train"] and {
        name: value for name, value in posted["train"].items() if name != "augment"
    }
    # It was trained with the published augmentation, and its repeat now gets the default.
    return stored == posted and all(
        run.model.augment in (None, train_defaults.augment(None, DATASETS[run.model.dataset]))
        for run in plan.runs
    )


def _new_id() -> str:
    return secrets.token_hex(8)
