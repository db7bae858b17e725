"""An experiment's distances, and the robustness that they might predict."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, RowMapping, func, select

from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.catalogue.distances import (
    DISTANCES,
)
from shiftproof.store.database import Database
from shiftproof.store.experiments import find
from shiftproof.store.tables import results

_ROBUSTNESS = (*ATTACKS.names, "certified")


class Robustness(NamedTuple):
    """With one domain held out: means over the seeds, and for `source` over the sources too."""

    source: float
    target: float
    seeds: int


class Pairing(NamedTuple):
    # The rows of one setting, a target each.
    distances: list[RowMapping]
    # The first row of one setting of robustness, if there is any, and its figures by target.
    measure: RowMapping | None
    robustness: dict[str, Robustness]
    warnings: list[str]


def pairings(
    database: Database, experiment_id: str, first: int, limit: int
) -> tuple[list[Pairing], int | None]:
    """A page of them, and the position of the next."""
    own = select(results).where(results.c.experiment_id == experiment_id).order_by(results.c.serial)
    settings = defaultdict(list)
    pairs: list[tuple[list[RowMapping], str | None]] = []
    with database.read() as connection:
        find(connection, experiment_id)
        for row in connection.execute(own.where(results.c.metric.in_(DISTANCES))).mappings():
            settings[row["setting_id"]].append(row)
        measures = _measures(connection, experiment_id) if settings else {}
        total = 0
        for rows in settings.values():
            suited: Sequence[str | None] = measures.get(
                (rows[0]["dataset"], rows[0]["epsilon"]), []
            )
            suited = suited or [None]
            wanted = suited[max(first - total, 0) : max(first + limit - total, 0)]
            pairs += [(rows, setting_id) for setting_id in wanted]
            total += len(suited)
        found = {
            setting_id: _robustness(connection, experiment_id, setting_id)
            for setting_id in {setting_id for _, setting_id in pairs if setting_id}
        }
    page = [Pairing(rows, *found.get(each or "", (None, {}, []))) for rows, each in pairs]
    return page, first + limit if first + limit < total else None


def _measures(
    connection: Connection, experiment_id: str
) -> dict[tuple[str, float | None], list[str]]:
    """The settings of robustness by dataset: all under None, and the attacks by their ε too."""
    columns = (results.c.dataset, results.c.epsilon, results.c.setting_id)
    query = (
        select(*columns)
        .where(results.c.experiment_id == experiment_id, results.c.metric.in_(_ROBUSTNESS))
        .group_by(*columns)
        .order_by(func.min(results.c.serial))
    )
    measures = defaultdict(list)
    for dataset, epsilon, setting_id in connection.execute(query):
        for key in {None, epsilon}:
            measures[dataset, key].append(setting_id)
    return measures


def _robustness(
    connection: Connection, experiment_id: str, setting_id: str
) -> tuple[RowMapping | None, dict[str, Robustness], list[str]]:
    own = (results.c.experiment_id == experiment_id) & (results.c.setting_id == setting_id)
    sides = (results.c.held_out, results.c.role)
    # Runs that share a model can repeat a figure.
    once = (
        select(*sides, results.c.seed, func.avg(results.c.value).label("value"))
        .where(own)
        .group_by(*sides, results.c.seed, results.c.environment)
        .subquery()
    )
    means = select(
        once.c.held_out, once.c.role, func.avg(once.c.value), func.count(once.c.seed.distinct())
    ).group_by(once.c.held_out, once.c.role)
    found = {(held_out, role): rest for held_out, role, *rest in connection.execute(means)}
    robustness = {
        held_out: Robustness(found[held_out, "source"][0], mean, seeds)
        for (held_out, role), (mean, seeds) in found.items()
        if role == "target" and (held_out, "source") in found
    }
    # One of each kind, since many quote a count that differs from row to row.
    warnings = {
        text.partition(":")[0]: text
        for listed in connection.scalars(select(results.c.warnings).where(own))
        for text in listed
    }
    measure = connection.execute(select(results).where(own).limit(1)).mappings().first()
    return measure, robustness, list(warnings.values())
