"""Result rows with chosen values, written straight into the database."""

import numpy as np
import safetensors.numpy
from sqlalchemy import insert, select

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.hashing import digest
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import tables
from shiftproof.store.experiments.submission import draft
from support.samples import planned


def record(database, spec, value, metrics=("pgd",), **columns):
    """`value(recipe, environment)` gives each row's figure. None for the target fails the run."""
    plan = planned(spec)
    experiment_id = draft(plan).store(database)
    own = (tables.runs.c.experiment_id == experiment_id) & tables.runs.c.parent_id.is_(None)
    with database.write() as connection:
        ids = connection.scalars(select(tables.runs.c.id).where(own).order_by("serial")).all()
        rows = [
            {"experiment_id": experiment_id, "run_id": run_id, "value": value(run.model, name)}
            | _row(run, name, metric)
            | columns
            for run_id, run in zip(ids, plan.runs, strict=True)
            if value(run.model, run.model.held_out) is not None
            for name in DATASETS[run.model.dataset].domains
            for metric in metrics
        ]
        if rows:
            connection.execute(insert(tables.results), rows)
    return experiment_id


def _row(run, environment, metric):
    recipe, attacked = run.model, metric != "clean"
    threat = {
        name: getattr(run.measure, name) if attacked else None for name in ("epsilon", "norm")
    }
    setting = recipe.identifying() | {"seed": None, "held_out": None}
    named = ("dataset", "algorithm", "backbone", "held_out", "seed", "selection", "protocol")
    return {
        **{name: getattr(recipe, name) for name in named},
        **threat,
        "model_id": digest(recipe.identifying()),
        "evaluation_id": digest([recipe.identifying(), environment, threat, run.max_examples]),
        "setting_id": digest([setting, run.draws, run.max_examples, metric, threat]),
        "origin": "trained",
        "train_epsilon": recipe.epsilon,
        "environment": environment,
        "role": "target" if environment == recipe.held_out else "source",
        "metric": metric,
        **{"n": 200, "ci_low": 0.125, "ci_high": 0.875, "warnings": [], "details": {}},
    }


def record_outcomes(settings, database, spec, right, index=None, fingerprint="images"):
    """Under pgd on the target. `right(recipe)` gives a bool for each example."""
    runs = planned(spec).runs
    n = len(right(runs[0].model))
    experiment_id = record(database, spec, lambda recipe, _: np.mean(right(recipe)), n=n)
    query = select(tables.results).filter_by(experiment_id=experiment_id, role="target")
    artifacts = Artifacts(settings.artifacts_url)
    with database.write() as connection:
        for run, row in zip(runs, connection.execute(query.order_by("serial")).all(), strict=True):
            arrays = {"index": np.arange(n) if index is None else index, "label": np.zeros(n, int)}
            content = safetensors.numpy.save(arrays | {"pgd": np.array(right(run.model))})
            file = {"artifact": artifacts.put(f"evaluations/{row.evaluation_id}/", content)}
            model = {"id": row.model_id, "recipe": {}, "classes": [], "selected_step": 0}
            connection.execute(database.insert_if_new(tables.models), model | file | {"curve": []})
            evaluation = {"id": row.evaluation_id, "model_id": row.model_id, "device": "cpu"}
            evaluation |= {"environment": row.environment, "details": {}, "warnings": []}
            connection.execute(insert(tables.evaluations), evaluation | file)
            attempt = {"run_id": row.run_id, "number": 1, "experiment_id": experiment_id}
            provenance = {"provenance": {"data_fingerprint": fingerprint}}
            connection.execute(insert(tables.attempts), attempt | provenance)
