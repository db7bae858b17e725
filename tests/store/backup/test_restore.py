"""A restore gives back the whole service, and overwrites nothing unasked."""

import gzip
import json
import secrets
from functools import partial

import pytest
from sqlalchemy import select

from shiftproof.core.hashing import digest_file
from shiftproof.store.access import tokens
from shiftproof.store.artifacts import ownership
from shiftproof.store.backup import rows
from shiftproof.store.db import migration
from shiftproof.store.db.tables import metadata
from shiftproof.store.settings import Settings
from support.needs import one_database
from support.samples import quick_spec
from support.servers import create_database
from support.services import Service, run_command, service
from support.snapshot import load
from support.uploads import SPEC, add_dataset
from support.working import work


@pytest.fixture
def command(capsys):
    return partial(run_command, capsys)


@pytest.fixture
def source(api, settings, database, complete):
    (own := Service(api, settings, database)).fill()
    complete(SPEC)
    return own


@pytest.fixture
def saved(source, command, tmp_path):
    assert command(source.settings, "backup", tmp_path / "backup")[0] == 0
    return tmp_path / "backup"


def revision(database):
    with database.read() as connection:
        return migration.revision_of(connection)


def contents(database):
    with database.read() as connection:
        return {
            name: sorted(connection.execute(select(table)).all(), key=lambda row: row[0])
            for name, table in metadata.tables.items()
            if name not in rows.LEFT_OUT
        }


@pytest.mark.parametrize("into", ["sqlite", "postgres"])
def test_a_backup_from_before_an_upgrade_restores_whole_on_either_database(
    settings, into, postgres_port, tmp_path, command
):
    kind = "sqlite" if settings.database_url.startswith("sqlite") else "postgres"
    stored = "0006" if kind != into else "0004"
    token = load(stored, settings, tmp_path)["token"]
    elsewhere = {"home": tmp_path / "elsewhere"}
    if into == "postgres":
        elsewhere["database_url"] = create_database(postgres_port, secrets.token_hex(8))

    with service(settings) as old, service(Settings(**elsewhere)) as new:
        assert command(settings, "backup", tmp_path / "backup")[0] == 0
        assert revision(old.database) == stored
        status, said = command(new.settings, "restore", tmp_path / "backup")
        assert (status, "valid: fixture" in said) == (0, True)
        migration.migrate(old.database)
        assert contents(new.database) == contents(old.database)
        assert (new.lost(), ownership.other_owners(new.database, new.store)) == ([], [])

        new.api.headers["Authorization"] = old.api.headers["Authorization"] = f"Bearer {token}"
        specs = [
            [each["spec"] for each in of.api.get("/experiments").json()["items"]]
            for of in (old, new)
        ]
        assert json.dumps(specs[0]) == json.dumps(specs[1]), "the order of fields counts"
        new.api.post("/experiments", json=quick_spec(seed=9, train={"steps": 2, "image_size": 8}))
        work(new.settings, new.database)
        posted, unfinished = new.api.get("/experiments").json()["items"][:2]
        assert posted["status"] == unfinished["status"] == "succeeded"

        going_back = ("restore", tmp_path / "backup", "--replace", "--no-migrate")
        assert (command(settings, *going_back)[0], revision(old.database)) == (0, stored)


def test_only_replace_drops_data_and_it_revives_no_token(source, command, tmp_path):
    results = source.api.get("/results").json()
    revoked = tokens.create(source.database, "revoked", may_write=True)
    command(source.settings, "backup", saved := tmp_path / "backup")
    tokens.revoke(source.database, "revoked")
    newer = tokens.create(source.database, "newer", may_write=True)
    source.api.headers["Authorization"] = f"Bearer {newer}"
    source.api.delete("/datasets/mine")
    add_dataset(source.api, "later")
    before = contents(source.database), set(source.store.listed())

    status, said = command(source.settings, "restore", saved)
    assert (status, "--replace" in said) == (1, True)
    assert (contents(source.database), set(source.store.listed())) == before

    assert command(source.settings, "restore", saved, "--replace")[0] == 0
    assert source.api.get("/results").json() == results
    assert [source.api.get(f"/datasets/{name}").status_code for name in ("mine", "later")] == [
        200,
        404,
    ]
    assert tokens.holder(source.database, revoked) is None
    assert before[1] <= set(source.store.listed()), "a restore deletes no file"
    assert (source.lost(), ownership.other_owners(source.database, source.store)) == ([], [])


def test_a_restore_that_fails_midway_changes_no_row(source, saved, command, monkeypatch):
    add_dataset(source.api, "later")
    before, load = contents(source.database), rows.load

    def load_twice(connection, table, *more):
        for _ in range(1 + (table.name == "results")):
            load(connection, table, *more)

    monkeypatch.setattr(rows, "load", load_twice)
    status, said = command(source.settings, "restore", saved, "--replace")
    assert (status, "unique" in said.lower(), "Traceback" in said) == (1, True, False)
    assert contents(source.database) == before


@one_database
def test_a_new_service_with_a_token_counts_as_empty(
    source, saved, command, tmp_path, migrated_sqlite
):
    with service(Settings(home=tmp_path / "new"), migrated_sqlite) as new:
        ownership.open_store(new.settings, new.database)
        new.api.headers["Authorization"] = (
            f"Bearer {tokens.create(new.database, 'a', may_write=True)}"
        )
        assert command(new.settings, "restore", saved)[0] == 0
        assert new.api.get("/results").json() == source.api.get("/results").json()
        assert command(new.settings, "clean")[0] == 0


@one_database
def test_a_restore_onto_a_store_in_use_harms_neither_service(source, saved, command, tmp_path):
    add_dataset(source.api, "later")
    sharing = Settings(home=tmp_path / "trial", artifacts_url=source.settings.artifacts_url)
    assert command(sharing, "restore", saved)[0] == 0
    assert command(sharing, "clean", "--older-than=0")[0] == 1
    source.api.delete("/datasets/mine")
    with service(sharing) as trial:
        assert trial.lost() == source.lost() == []


@one_database
def test_a_damaged_backup_is_refused_before_anything_is_written(saved, command, tmp_path):
    target = Settings(home=tmp_path / "target")
    manifest = (saved / "backup.json").read_text()
    (pack,) = saved.glob("artifacts/datasets/*/*")
    for path, content, cause in (
        (saved / "backup.json", manifest[:-9], "damaged"),
        (saved / "backup.json", manifest.replace('"datasets/', '"../datasets/'), "damaged"),
        (
            saved / "backup.json",
            manifest.replace('"revision": "', '"revision": "9'),
            "later release",
        ),
        (saved / "database/results.jsonl.gz", "", "results.jsonl.gz is missing or damaged"),
        (pack, "cut", "--skip-damaged"),
    ):
        sound = path.read_bytes()
        path.write_text(content)
        status, said = command(target, "restore", saved)
        assert (status, cause in said, list(target.home.iterdir())) == (2, True, []), said
        path.write_bytes(sound)
    assert "is no backup" in command(target, "restore", tmp_path / "mistyped")[1]

    pack.unlink()
    status, said = command(target, "restore", saved, "--skip-damaged")
    assert (status, pack.name in said) == (1, True)
    assert '"clean"' in command(target, "results")[1]


def test_the_first_format_of_a_backup_still_restores(settings, command, tmp_path):
    """Spelled out, so that a change of the layout cannot pass unseen."""
    (tmp_path / "database").mkdir()
    token = [tokens.hashed("kept"), "ada", True, "2020-01-02T03:04:05.000006+00:00", None]
    listed = {}
    for name in (
        *("attempts", "checkpoints", "curves", "datasets", "distances", "evaluations"),
        *("experiments", "models", "results", "runs", "tokens"),
    ):
        line = f"{json.dumps(token)}\n" * (name == "tokens")
        (path := tmp_path / f"database/{name}.jsonl.gz").write_bytes(gzip.compress(line.encode()))
        columns = rows.saved_tables("0006")[name].c.keys()
        listed[name] = {"columns": columns, "rows": line.count("\n"), "digest": digest_file(path)}
    manifest = {"format": 1, "release": "0.1.0", "revision": "0006", "created_at": token[3]}
    manifest |= {"tables": listed, "files": [], "lost": []}
    (tmp_path / "backup.json").write_text(json.dumps(manifest))
    assert command(settings, "restore", tmp_path)[0] == 0
    with service(settings) as restored:
        assert tokens.holder(restored.database, "kept") == ("ada", True)
        assert tokens.listed(restored.database)[0]["created_at"].isoformat() == token[3]
