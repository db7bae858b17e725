"""Store a folder's records as one experiment, in place of an earlier import of a part of them."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from shiftproof.core.catalogue.search import LEAVE_ONE_OUT, ORACLE
from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import experiments, results, runs
from shiftproof.store.domainbed.records import Log, Remarks, read_logs
from shiftproof.store.domainbed.rows import Row, result_rows, run_row
from shiftproof.store.domainbed.selection import choices
from shiftproof.store.domainbed.sweeps import Sweep, sweeps_of
from shiftproof.store.results.queries import IMPORTED

MAX_ROWS = 100_000
# Each row repeats its run's hyperparameters, so a small file could fill a database.
_MAX_DETAILS = 2**28
_ROWS_AT_ONCE = 5000
_IMPORTING_LOCK = 0x494D_504F


class Imported(NamedTuple):
    experiment_id: str
    replaced: bool
    trainings: int
    rows: int
    notes: list[str]


@dataclass
class _Findings:
    name: str
    remarks: Remarks
    # Each run, with its result rows.
    runs: list[tuple[Row, list[Row]]] = field(default_factory=list)
    rows: int = 0
    _details: int = 0

    def add(self, sweep: Sweep) -> None:
        for log in sweep.logs.values():
            if len(log.unseen) not in (1, 2):
                self.remarks.add(
                    "Runs that hold out neither one domain nor two are left out", log.file
                )
            elif not log.finished:
                self.remarks.add("Unfinished runs count as far as they got", log.file)
        made = list(choices(sweep))
        draws = len({draw for _, draw, _ in sweep.logs})
        for choice in made:
            rows = list(result_rows(sweep, choice, draws, self.name))
            self.runs.append((run_row(sweep, choice), rows))
            self.rows += len(rows)
            self._details += len(rows) * len(repr(rows[0]["details"]))
            if self.rows > MAX_ROWS or self._details > _MAX_DETAILS:
                raise InputError(
                    f"an import may give {MAX_ROWS:,} rows at most, with {_MAX_DETAILS >> 20} MiB "
                    "of details. Import it in parts."
                )
        what, counts = f"{sweep.algorithm} on {sweep.dataset}", Counter(c.selection for c in made)
        if not made:
            self.remarks.add("There is no figure without a run that holds out one domain", what)
        if counts[LEAVE_ONE_OUT] < counts[ORACLE]:
            lack = "leave_one_out has no figure where runs that hold out two domains are missing"
            self.remarks.add(lack, what)
        if made and any(row["n"] is None for _, rows in self.runs[-len(made) :] for row in rows):
            self.remarks.add("Where the size of a split is not known, there is no n", sweep.dataset)

    def spec(self, trainings: int) -> dict[str, Any]:
        """Return a spec for lists of experiments to show. It cannot be posted."""
        named = {
            name: list(dict.fromkeys(rows[0][name] for _, rows in self.runs))
            for name in ("dataset", "held_out", "algorithm")
        }
        record = {"format": "domainbed", "trainings": trainings, "notes": list(self.remarks)}
        return named | {"name": self.name, "tags": [], IMPORTED: record}


def import_records(database: Database, path: Path, name: str) -> Imported:
    """Import a sweep's records whole or, with an `InputError`, not at all."""
    findings = _Findings(name, Remarks())
    logs = read_logs(path, findings.remarks)
    for sweep in sweeps_of(logs, findings.remarks):
        findings.add(sweep)
    if not findings.runs:
        cause = " ".join(findings.remarks) or "There is no record."
        raise InputError(f"nothing can be imported. {cause} Give results.jsonl files of DomainBed.")
    spec = findings.spec(len(logs))
    with database.write_in_turn(_IMPORTING_LOCK) as connection:
        if earlier := _superseded(connection, name, logs):
            connection.execute(update(experiments).filter_by(id=earlier).values(spec=spec))
            connection.execute(delete(runs).filter_by(experiment_id=earlier))
        experiment_id = earlier or secrets.token_hex(8)
        if not earlier:
            connection.execute(insert(experiments).values(id=experiment_id, spec=spec))
        _insert(database, connection, experiment_id, findings)
    return Imported(experiment_id, bool(earlier), len(logs), findings.rows, list(findings.remarks))


def _superseded(connection: Connection, name: str, logs: list[Log]) -> str | None:
    """Find an earlier import of this name whose runs are all here. Many share a folder's name."""
    given = {log.id for log in logs}
    query = select(experiments.c.id).order_by(experiments.c.serial.desc())
    query = query.where(experiments.c.spec["name"].as_string() == name)
    query = query.where(experiments.c.spec[IMPORTED]["format"].as_string().is_not(None))
    contained = {}
    for experiment_id in connection.scalars(query).all():
        chosen = connection.scalars(select(runs.c.choice).filter_by(experiment_id=experiment_id))
        if (held := {each for choice in chosen for each in choice["logs"]}) <= given:
            contained[experiment_id] = len(held)
    return max(contained, key=contained.__getitem__, default=None)


def _insert(
    database: Database, connection: Connection, experiment_id: str, findings: _Findings
) -> None:
    cells, figures = [], []
    for run, rows in findings.runs:
        # Two imports are never pooled: the records do not say which code made them.
        setting_id = digest([experiment_id, rows[0]["setting_id"]])
        run_id = digest([setting_id, rows[0]["held_out"], rows[0]["seed"]])[:16]
        cells.append(run | {"id": run_id})
        figures += [row | {"run_id": run_id, "setting_id": setting_id} for row in rows]
    untouched = {"priority": 0, "attempt": 0, "crashes": 0, "reused": False}
    for table, added, shared in ((runs, cells, untouched), (results, figures, {})):
        for start in range(0, len(added), _ROWS_AT_ONCE):
            part = added[start : start + _ROWS_AT_ONCE]
            database.insert_many(connection, table, part, shared | {"experiment_id": experiment_id})
