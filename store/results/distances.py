"""An experiment's distances, and the robustness that they might predict."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select

from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.catalogue.distances import (
    DISTANCES,
)
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import results
from shiftproof.store.experiments.queries import find

_ROBUSTNESS = (*ATTACKS.names, "certified")
# Serials begin at 1.
_NO_ROW = 0

Where = ColumnElement[bool]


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
    own = results.c.experiment_id == experiment_id
    measured = select(results).where(own, results.c.metric.in_(DISTANCES))
    settings = defaultdict(list)
    pairs: list[tuple[list[RowMapping], int]] = []
    with database.read() as connection:
        find(connection, experiment_id)
        for row in connection.execute(measured.order_by(results.c.serial)).mappings():
            settings[row["setting_id"]].append(row)
        firsts = _first_rows(connection, own) if settings else {}
        total = 0
        for rows in settings.values():
            suited = firsts.get((rows[0]["dataset"], rows[0]["epsilon"]), [_NO_ROW])
            wanted = suited[max(first - total, 0) : max(first + limit - total, 0)]
            pairs += [(rows, serial) for serial in wanted]
            total += len(suited)
        query = select(results).where(results.c.serial.in_({serial for _, serial in pairs}))
        measures = {row["serial"]: row for row in connection.execute(query).mappings()}
        shown = own & results.c.setting_id.in_([row["setting_id"] for row in measures.values()])
        robustness, warnings = _robustness(connection, shown), _warnings(connection, shown)
    page = []
    for rows, serial in pairs:
        measure = measures.get(serial)
        setting_id = measure["setting_id"] if measure else ""
        page.append(Pairing(rows, measure, robustness[setting_id], warnings.get(setting_id, [])))
    return page, first + limit if first + limit < total else None


def _first_rows(connection: Connection, own: Where) -> dict[tuple[str, float | None], list[int]]:
    """Of each setting of robustness, by dataset: all under None, and attacks under their ε too."""
    first = func.min(results.c.serial)
    query = (
        select(results.c.dataset, results.c.epsilon, first)
        .where(own, results.c.metric.in_(_ROBUSTNESS))
        .group_by(results.c.dataset, results.c.epsilon, results.c.setting_id)
        .order_by(first)
    )
    serials = defaultdict(list)
    for dataset, epsilon, serial in connection.execute(query):
        for key in {None, epsilon}:
            serials[dataset, key].append(serial)
    return serials


def _robustness(connection: Connection, shown: Where) -> dict[str, dict[str, Robustness]]:
    """By setting, and by held-out domain."""
    side = (results.c.setting_id, results.c.held_out, results.c.role)
    # Runs that share a model can repeat a figure.
    once = (
        select(*side, results.c.seed, func.avg(results.c.value).label("value"))
        .where(shown)
        .group_by(*side, results.c.seed, results.c.environment)
        .subquery()
    )
    keys = (once.c.setting_id, once.c.held_out, once.c.role)
    query = select(*keys, func.avg(once.c.value), func.count(once.c.seed.distinct()))
    means = {tuple(row[:3]): row[3:] for row in connection.execute(query.group_by(*keys))}
    found: dict[str, dict[str, Robustness]] = defaultdict(dict)
    for (setting_id, held_out, role), (mean, seeds) in means.items():
        if role == "target" and (source := means.get((setting_id, held_out, "source"))):
            found[setting_id][held_out] = Robustness(source[0], mean, seeds)
    return found


def _warnings(connection: Connection, shown: Where) -> dict[str, list[str]]:
    """For each setting, every warning of its rows."""
    query = select(results.c.setting_id, results.c.warnings).where(shown).distinct()
    found: dict[str, set[str]] = defaultdict(set)
    for setting_id, listed in connection.execute(query):
        found[setting_id].update(listed)
    return {setting_id: sorted(texts) for setting_id, texts in found.items()}
