"""Made-up result rows in the shape of real ones: grids that arrive one after another."""

import json
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from sqlalchemy import insert

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import SEPARATE
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, experiments, results, runs

Row = dict[str, Any]

_COLUMNS = [column.name for column in results.c if column.name != "serial"]
_FIGURE = {"value": 0.5123, "n": 1873, "ci_low": 0.4896, "ci_high": 0.5349, "warnings": "[]"}
_FIGURE |= {"balanced": 0.4987, "balanced_ci_low": 0.4713, "balanced_ci_high": 0.5261}
_DETAILS = json.dumps(
    {
        **{
            "classifier": "base",
            "bound": "upper",
            "suite": ["apgd-ce", "apgd-t", "fab-t", "square"],
        },
        **{"variant": False, "chunk_size": 212, "selection_metric": "robust", "draws": 20},
        **{"selected_draw": 7, "selected_step": 4500, "classifier_updates": 4501, "device": "cuda"},
        **{"weights": "tv_in1k", "batch_size": 32, "hparams": {"lr": 5e-5, "weight_decay": 1e-4}},
    }
)


class Filler:
    def __init__(self, database: Database) -> None:
        self.count = 0
        # One row of each run, from which to draw filters.
        self.samples: list[Row] = []
        self._database = database
        self._random = Random(0)

    def fill_to(self, count: int) -> None:
        while self.count < count:
            rows = list(self._experiment())[: count - self.count]
            self._store(rows)
            self.count += len(rows)
        with self._database.engine.connect() as connection:  # as autovacuum would, in time
            connection.exec_driver_sql("ANALYZE results")
            connection.commit()

    def _store(self, rows: list[Row]) -> None:
        experiment_id = rows[0]["experiment_id"]
        by_run: dict[str, list[Row]] = {}
        for row in rows:
            by_run.setdefault(row["run_id"], []).append(row)
        self.samples += map(self._random.choice, by_run.values())
        run = {"experiment_id": experiment_id, "settings": {}, "priority": 0}
        run |= {"status": Status.SUCCEEDED}
        with self._database.write() as connection:
            connection.execute(insert(experiments), {"id": experiment_id, "spec": {}})
            connection.execute(insert(runs), [run | {"id": run_id} for run_id in by_run])
            cursor: Any = connection.connection.cursor()
            with cursor.copy(f"COPY results ({', '.join(_COLUMNS)}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row([row.get(name) for name in _COLUMNS])

    def _experiment(self) -> Iterator[Row]:
        draw, name = self._random, self._name
        dataset = draw.choice(list(DATASETS))
        shared = _FIGURE | {"experiment_id": name(), "origin": "trained", "details": _DETAILS}
        shared |= {"protocol": SEPARATE}
        shared |= {"dataset": dataset.name, "backbone": draw.choice([dataset.backbone, "resnet18"])}
        shared |= {
            "selection": draw.choice(["source_validation"] * 8 + ["leave_one_out", "oracle"])
        }
        epsilon = draw.choice([1, 2, 4, 4, 4, 8]) / 255
        attack = {"epsilon": epsilon, "norm": draw.choice(["linf"] * 9 + ["l2"])}
        questions: list[list[Row]] = [
            [{"metric": "clean"}, {"metric": "majority"}]
            + [attack | {"metric": each} for each in ("fgsm", "pgd", "autoattack")]
        ]
        for sigma in draw.sample([0.12, 0.25, 0.5, 1.0], draw.choice([0, 0, 1, 2])):
            smoothing = draw.choice(["pixel"] * 5 + ["rotation", "translation", "scaling"])
            noise = {"metric": "certified", "sigma": sigma, "smoothing": smoothing}
            questions.append([noise | {"radius": sigma * step / 2} for step in range(7)])

        for algorithm, figures in product(draw.sample(list(ALGORITHMS), 3), questions):
            figures = [figure | {"setting_id": name()} for figure in figures]
            trained = {"algorithm": algorithm.name}
            trained_at = {"train_epsilon": epsilon if algorithm.adversarial else None}
            for held_out, seed in product(dataset.domains, range(3)):
                run = {"run_id": name(), "model_id": name(), "held_out": held_out, "seed": seed}
                for environment in dataset.domains:
                    role = "target" if environment == held_out else "source"
                    place = {"environment": environment, "role": role, "evaluation_id": name()}
                    for figure in figures:
                        yield shared | trained | trained_at | run | place | figure

    def _name(self) -> str:
        return self._random.randbytes(16).hex()
