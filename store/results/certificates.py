"""An experiment's certified runs, gathered into families that differ only in σ."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import select

from shiftproof.core.analysis.envelope import Certificates
from shiftproof.core.catalogue.configs import CertificateSettings, RunSettings
from shiftproof.spec.serialization import RUN_SETTINGS
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Status, evaluations, results, runs
from shiftproof.store.experiments.queries import find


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
    """A page of them, and the position of the next."""
    cells = select(runs).where(runs.c.experiment_id == experiment_id, runs.c.parent_id.is_(None))
    grouped = defaultdict(list)
    with database.read() as connection:
        find(connection, experiment_id)
        for row in connection.execute(cells.order_by(runs.c.serial)):
            run = RUN_SETTINGS.validate_python(row.settings)
            if isinstance(run.measure, CertificateSettings):
                grouped[run.measure.family(run.model)].append(Member(row.id, run, row.status))
        page = list(grouped.values())[first : first + limit]
        for member in (member for family in page for member in family):
            measured = (
                select(results.c.role, results.c.n, results.c.warnings, evaluations.c.details)
                .join(evaluations, evaluations.c.id == results.c.evaluation_id)
                .where(results.c.run_id == member.run_id, results.c.metric == "certified")
                .where(results.c.radius == member.certificate.radii[0])
                .order_by(results.c.serial)
            )
            for role, n, warnings, details in connection.execute(measured):
                if "radii" in details:  # a measurement of method version 1 lacks them
                    found = Certificates(details["radii"], n)
                    member.environments.setdefault(role, []).append(found)
                    member.warnings |= dict.fromkeys(warnings)
    return page, first + limit if first + limit < len(grouped) else None
