import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import insert, text

from shiftproof.core.errors import ShiftproofError
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db import migration as schema
from shiftproof.store.db import tables
from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import migrate, require_current
from shiftproof.store.db.tables import metadata
from shiftproof.store.queue import runs
from shiftproof.store.queue.broker import Broker
from shiftproof.store.queue.claims import claim_next
from shiftproof.store.settings import Settings, load_settings
from support.samples import planned, quick_spec


def test_the_migrations_build_the_tables_that_the_code_uses(database):
    migrate(database)
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_run_queued_under_the_first_schema_survives_the_upgrade(settings):
    run = asdict(planned(quick_spec()).runs[0])
    del run["measure"]["epsilons"]
    del run["draws"], run["searched"], run["model"]["draw"], run["model"]["left_out"]
    with closing(Database(settings.database_url)) as database:
        with database.write() as connection:
            config = schema._config()
            config.attributes["connection"] = connection
            command.upgrade(config, "0001")
            connection.execute(insert(tables.experiments), {"id": "e", "spec": {}})
            row = {"id": "r", "experiment_id": "e", "settings": run, "priority": 0}
            connection.execute(insert(tables.runs), row)
        migrate(database)
        found = runs.assignment(database, claim_next(database, 60))
    assert found == ("e", planned(quick_spec()).runs[0])


def test_an_older_or_newer_schema_is_refused_with_the_cure(settings):
    with closing(Database(settings.database_url)) as database:
        with pytest.raises(ShiftproofError, match="shiftproof migrate"):
            require_current(database)
        migrate(database)
        require_current(database)
        with database.write() as connection:
            connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        for call in (require_current, migrate):
            with pytest.raises(ShiftproofError, match="Upgrade shiftproof"):
                call(database)


def test_hosts_may_migrate_at_the_same_time(commands, postgres_url, tmp_path):
    def migrate_from(home):
        return commands.run("migrate", SHIFTPROOF_DATABASE_URL=postgres_url, SHIFTPROOF_HOME=home)

    with ThreadPoolExecutor(3) as pool:
        assert [done.returncode for done in pool.map(migrate_from, "abc")] == [0, 0, 0]


def test_the_home_may_have_any_name(tmp_path):
    settings = Settings(home=tmp_path / "a b?#%41;é")
    with closing(Database(settings.database_url)) as database:
        migrate(database)
    assert Broker(settings.broker_url).declare_queue()
    assert list(tmp_path.iterdir()) == [settings.home]
    assert {path.name for path in settings.home.glob("*.db")} == {"broker.db", "shiftproof.db"}


@pytest.mark.parametrize(
    "url", ["mysql://me:secret@host/db", "secret", "sqlite://", "postgresql://me:a@secret@host/db"]
)
@pytest.mark.parametrize(("kind", "name"), [(Database, "DATABASE"), (Broker, "BROKER")])
def test_a_bad_url_names_its_setting_and_not_its_secret(kind, name, url):
    with pytest.raises(ShiftproofError, match=f"SHIFTPROOF_{name}_URL") as refusal:
        kind(url)
    assert "secret" not in str(refusal.value)


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("SHIFTPROOF_LEASE_SECONDS", "soon")
    with pytest.raises(ShiftproofError, match="SHIFTPROOF_LEASE_SECONDS"):
        load_settings()


def test_a_damaged_artifact_is_never_returned(tmp_path):
    artifacts = Artifacts(str(tmp_path / "[a] *"))
    name = artifacts.put("models/one/", b"weights")
    assert artifacts.get(name) == b"weights"
    (stored,) = (path for path in tmp_path.rglob("*") if path.is_file())
    stored.write_bytes(b"weigh")
    assert artifacts.get(name) is None


def test_the_embedded_broker_loads_the_orm_before_any_thread_can_race_it(commands):
    script = "from shiftproof.store.queue.broker import Broker; import sys; Broker('sqla+sqlite:///b.db')"
    script += "; assert 'sqlalchemy.orm' in sys.modules"
    assert commands.run("-c", script, program=sys.executable).returncode == 0
