import csv
import io
import re
import shutil

import pytest
from scipy.stats import binomtest
from typer.testing import CliRunner

from shiftproof.cli.local.embedded import connect
from shiftproof.cli.main import app
from shiftproof.client import ServiceError
from support.needs import one_database
from support.recorded import record
from support.sweep_records import RULES, line, point, send, targets, values


@pytest.fixture
def client(settings, database):
    with connect(settings) as opened:
        yield opened


@one_database
def test_domainbeds_own_table_comes_out_under_each_rule(client, real_data):
    folder = real_data / "domainbed-sweep"
    done = client.import_sweep(folder)
    assert (done["trainings"], done["rows"], done["notes"]) == (40, 96, [])
    printed = (folder / "expected.txt").read_text()
    for words, selection in RULES.items():
        lines = re.findall(rf"method: {words}.*\n.*\nERM(.*)", printed)
        cells, average = (re.findall(r"(\S+) \+/- (\S+)", each) for each in lines)
        text = client.table(selection=selection, origin="imported", spread="population_sem")
        ours = re.findall(r"([\d.]+) ± ([\d.]+)", re.search(r"\| target .*", text)[0])
        assert ours == cells + average
        assert len(ours) == 5
    rows = client.results(held_out="C", seed=0, selection="oracle")
    assert [row["n"] for row in rows] == [1132, 531, 656, 675]
    known = binomtest(round(rows[1]["value"] * 531), 531).proportion_ci()
    assert (rows[1]["ci_low"], rows[1]["ci_high"]) == pytest.approx(known)


def test_the_command_prints_tables_and_updates_a_grown_sweep(tmp_path, real_data, monkeypatch):
    monkeypatch.setenv("SHIFTPROOF_HOME", str(tmp_path / "home"))
    runs = sorted((real_data / "domainbed-sweep").glob("*/results.jsonl"))
    answers = []
    for part in (runs[:25], runs[25:]):
        for at, run in enumerate(part):
            deep = tmp_path.joinpath("sweep", *["é"] * (at % 3), run.parent.name)
            deep.mkdir(parents=True)
            shutil.copyfile(run, deep / run.name)
        answers.append(CliRunner().invoke(app, ["import", str(tmp_path / "sweep")]))
    first, second = answers
    assert f"Updated experiment {re.search('experiment (.{16})', first.stderr)[1]}" in second.stderr
    assert "98.0 ± 0.2 | 64.2 ± 0.8" in second.stdout
    wider = CliRunner().invoke(app, ["table", "--selection", "source_validation"])
    assert "64.2 ± 1.6" in wider.stdout  # of two seeds, the deviation is twice DomainBed's error


@one_database
def test_a_folder_is_read_however_its_files_were_saved(client, tmp_path):
    sweep = tmp_path / "sweep"
    for trial, encoding in enumerate(["utf-8-sig", "utf-16", "utf-8"]):
        (run := sweep / str(trial)).mkdir(parents=True)
        text = point(0, 0.1, 0.5, trial_seed=trial, steps=None) + "\n"
        (run / "results.jsonl").write_text(text + "{" * (trial == 2), encoding, newline="\r\n")
    (sweep / "0/done").touch()
    (sweep / "loop").symlink_to(sweep)
    (sweep / "results.jsonl").touch()
    assert client.import_sweep(sweep)["notes"][:3] == [
        "Lines that are cut short or damaged are left out: 2/results.jsonl, line 3.",
        "Files with no whole record are left out: results.jsonl.",
        "Unfinished runs count as far as they got: 1/results.jsonl; 2/results.jsonl.",
    ]
    (sweep / "1/results.jsonl").write_text(line() + "{}")
    with pytest.raises(ServiceError, match=r"1/results\.jsonl, line 2: "):
        client.import_sweep(sweep)
    assert [row["seed"] for row in client.results(role="target", selection="oracle")] == [0, 1, 2]
    with pytest.raises(FileNotFoundError, match=r"holds no results\.jsonl"):
        client.import_sweep(tmp_path / "home")


def test_an_import_replaces_only_a_part_of_itself_and_can_be_deleted(api):
    small = point(0, 0.1, 0.5)
    grown = small + point(10, 0.2, 0.6) + point(10, 0.3, 0.6, trial_seed=1, note="\0")
    first, again, larger = send(api, small), send(api, small), send(api, grown)
    assert [each["replaced"] for each in (first, again, larger)] == [False, True, True]
    assert values(targets(api, experiment_id=first["experiment_id"])) == [0.2, 0.3]
    others = [send(api, point(0, 0.9, 0.5, output_dir="elsewhere")), send(api, grown, name="copy")]
    assert [each["replaced"] for each in others] == [False, False]
    assert len({row["setting_id"] for row in targets(api)}) == 3
    assert api.delete(f"/experiments/{first['experiment_id']}").status_code == 204
    assert values(targets(api)) == [0.9, 0.2, 0.3]


@one_database
def test_imported_rows_are_marked_everywhere_and_stand_apart(api, database):
    record(database, {"dataset": "vlcs"}, lambda *_: 0.5, metrics=["clean"])
    hostile = "<i>x</i>"
    own = send(
        api,
        *(
            line(10, [0.7] * 4, [0.6] * 4, dataset=dataset, algorithm=algorithm)
            for dataset in ("VLCS", hostile)
            for algorithm in ("ERM", hostile)
        ),
        name=hostile,
    )["experiment_id"]
    tables = api.get("/tables?dataset=vlcs&selection=source_validation&algorithm=erm").json()
    found = [(t["origin"], t["lines"][0]["cells"]["Caltech101"]["target"]) for t in tables["items"]]
    assert [(origin, each["mean"], each["n"]) for origin, each in found] == [
        ("trained", 0.5, 200),
        ("imported", 0.7, None),
    ]
    assert "1 × ?" in api.get("/tables?origin=imported&format=markdown").text
    assert "IMPORTED" in api.get("/tables?origin=imported&format=latex").text
    for route in ("results", "tables"):
        text = api.get(f"/{route}?experiment_id={own}&format=csv").text
        rows = csv.DictReader(io.StringIO(text))
        assert {(row["origin"], row["n"]) for row in rows} == {("imported", "")}
    assert api.get(f"/results?experiment_id={own}&format=parquet").status_code == 200
    compared = api.get("/comparisons", params={"algorithm": ["erm", hostile]}).json()["items"]
    assert {each["verdict"] for each in compared} == {"not_comparable"}

    experiment = api.get(f"/experiments/{own}").json()
    assert experiment["status"] == "succeeded"
    pages = [f"/ui/experiments/{own}{tab}" for tab in ("", "/runs", "/spec")]
    pages += ["/", "/ui/results?origin=imported", "/ui/results?origin=imported&view=tables"]
    for path in [*pages, f"/ui/runs/{experiment['runs'][0]['id']}", f"/experiments/{own}/report"]:
        page = api.get(path).text
        assert "imported" in page, path
        assert "&lt;i&gt;x" in page, path
        assert hostile not in page, path
    for part in ("figures", "certificates", "distances"):
        assert api.get(f"/experiments/{own}/{part}").json()["items"] == []
    assert api.get(f"/ui/new?like={own}").status_code == 200
