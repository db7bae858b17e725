"""Bounded looks at large tables, for people who page through them."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import RowMapping, Text, cast, func, select

from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, experiments, results, runs
from shiftproof.store.experiments.progress import shown_as

_WARNING_GROUPS = 500


class Raised(NamedTuple):
    """A warning, how many result rows carry it, and one run that has such a row."""

    text: str
    rows: int
    run_id: str


def cells(
    database: Database, experiment_id: str, status: Status | None, skip: int, limit: int
) -> list[tuple[RowMapping, list[RowMapping]]]:
    """Return a page of the grid's runs, each with the progress of its draws."""
    query = select(runs).where(runs.c.experiment_id == experiment_id, runs.c.parent_id.is_(None))
    if status:
        query = query.where(shown_as(status))
    states = select(runs.c.parent_id, runs.c.status, runs.c.progress, runs.c.started_at)
    children = defaultdict(list)
    with database.read() as connection:
        query = query.order_by(runs.c.serial).offset(skip).limit(limit)
        rows = connection.execute(query).mappings().all()
        states = states.where(runs.c.parent_id.in_([row["id"] for row in rows]))
        for child in connection.execute(states).mappings():
            children[child["parent_id"]].append(child)
    return [(row, children[row["id"]]) for row in rows]


def warnings(database: Database, experiment_id: str) -> list[Raised]:
    """Return an experiment's warnings, the commonest first."""
    listed = cast(results.c.warnings, Text)
    query = select(listed, func.count(), func.min(results.c.run_id))
    query = query.where(results.c.experiment_id == experiment_id, listed != "[]").group_by(listed)
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    with database.read() as connection:
        commonest = query.order_by(func.count().desc(), listed).limit(_WARNING_GROUPS)
        for texts, count, run_id in connection.execute(commonest):
            for text in dict.fromkeys(json.loads(texts)):
                counts[text] += count
                examples.setdefault(text, run_id)
    return [Raised(text, count, examples[text]) for text, count in counts.most_common()]


def metrics(database: Database, experiment_id: str) -> set[str]:
    query = select(results.c.metric).where(results.c.experiment_id == experiment_id).distinct()
    with database.read() as connection:
        return set(connection.scalars(query))


def values(database: Database, names: Sequence[str], limit: int) -> dict[str, Sequence[Any]]:
    """Return the first values of these indexed columns of the results.

    Each steps from one value to the next along the index, where DISTINCT would read all of it.
    """
    found = {}
    with database.read() as connection:
        for name in names:
            column = results.c[name]
            first = select(func.min(column).label("value")).cte(recursive=True)
            following = select(func.min(column)).where(column > first.c.value).scalar_subquery()
            steps = first.union_all(select(following).where(first.c.value.is_not(None)))
            query = select(steps.c.value).where(steps.c.value.is_not(None)).limit(limit)
            found[name] = connection.scalars(query).all()
    return found


def specs(database: Database, named: Collection[str], newest: int) -> Mapping[str, dict[str, Any]]:
    """Return the latest and the named experiments' specs by id, newest first."""
    latest = select(experiments.c.id).order_by(experiments.c.serial.desc()).limit(newest)
    query = select(experiments.c.id, experiments.c.spec).order_by(experiments.c.serial.desc())
    query = query.where(experiments.c.id.in_(latest) | experiments.c.id.in_(named))
    with database.read() as connection:
        return {row.id: row.spec for row in connection.execute(query)}
