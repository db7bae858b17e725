"""An experiment's certified runs, gathered into families that differ only in σ."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from shiftproof.core.analysis.envelope import Certificates
from shiftproof.core.catalogue.configs import CertificateSettings, RunSettings
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, evaluations, results, runs
from shiftproof.store.experiments.queries import find
from shiftproof.store.results.aggregation import aggregate
from shiftproof.store.results.limits import where_in


@dataclass
class Member:
    run_id: str
    settings: RunSettings
    status: Status
    # By role. Empty unless the run has succeeded.
    environments: dict[str, list[Certificates]] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)

    @property
    def certificate(self) -> CertificateSettings:
        assert isinstance(self.settings.measure, CertificateSettings)
        return self.settings.measure


def families(
    database: Database, experiment_id: str, first: int, limit: int
) -> tuple[list[list[Member]], int | None]:
    """Return a page of certified runs, grouped where only σ differs, and the next position."""
    cells = select(runs).where(runs.c.experiment_id == experiment_id, runs.c.parent_id.is_(None))
    grouped = defaultdict(list)
    with database.read() as connection:
        find(connection, experiment_id)
        for row in connection.execute(cells.order_by(runs.c.serial)):
            run = RUN_SETTINGS.validate_python(row.settings)
            if isinstance(run.measure, CertificateSettings):
                grouped[run.measure.family(run.model)].append(Member(row.id, run, row.status))
        page = list(grouped.values())[first : first + limit]
        page = [_with_results(connection, family) for family in page]
    return page, first + limit if first + limit < len(grouped) else None


def read_radii(connection: Connection, ids: Collection[str]) -> dict[str, list[float]]:
    """Return each evaluation's certified radii. One of `MEASURING_VERSION` 1 has none stored."""
    query = select(evaluations.c.id, evaluations.c.details["radii"])
    found = where_in(connection, query, evaluations.c.id, ids)
    return {identity: radii for identity, radii in found if radii is not None}


def _with_results(connection: Connection, family: list[Member]) -> list[Member]:
    """Fill in the members' certificates, and drop any member that a newer run repeats."""
    members = {member.run_id: member for member in family}
    where = results.c.run_id.in_(members), results.c.metric == "certified"
    found = aggregate(connection, ("role", "n", "warnings", "evaluation_id"), *where)
    # A run's rows at every radius come from the same evaluations.
    counted = {rows[0].run_id: rows for rows, _ in found}
    rows = [row for own in counted.values() for row in own]
    radii = read_radii(connection, {row.evaluation_id for row in rows})
    for row in (row for row in rows if row.evaluation_id in radii):
        member, certificates = members[row.run_id], Certificates(radii[row.evaluation_id], row.n)
        member.environments.setdefault(row.role, []).append(certificates)
        member.warnings |= dict.fromkeys(row.warnings)
    repeated = {row.run_id for each in found for row in each.superseded} - counted.keys()
    return [member for member in family if member.run_id not in repeated]
