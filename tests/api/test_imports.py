import csv
import io
import json
import math
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from typer.testing import CliRunner

from shiftproof.cli.embedded import connect
from shiftproof.cli.main import app
from shiftproof.client import ServiceError
from shiftproof.core.analysis.binomial import exact_interval
from support.needs import one_database
from support.recorded import record

JSONL = {"Content-Type": "application/jsonl"}
RULES = {"training-domain": "source_validation", "leave-one": "leave_one_out", "test-": "oracle"}


def line(step=0, inside=(0.5, 0.5, 0.5), outside=(0.5, 0.5, 0.5), hparams=None, **changes):
    args = {"dataset": "Factory", "algorithm": "SagNet", "test_envs": [0], "steps": 11}
    args |= {"trial_seed": 0, "hparams_seed": 0, "seed": 0, "holdout_fraction": 0.2} | changes
    fields = {"args": args | {"hparams": hparams}, "hparams": {"lr": 0.1}, "step": step}
    for split, values in (("in", inside), ("out", outside)):
        fields |= {f"env{at}_{split}_acc": value for at, value in enumerate(values)}
    return json.dumps(fields | {"loss": math.nan}, sort_keys=True) + "\n"


def point(step, target, sources, oracle=0.5, **changes):
    return line(step, (target, 0.99, 0.99), (oracle, sources, sources), **changes)


@pytest.fixture
def send(api):
    def post(*lines, name="sweep", status=201):
        answer = api.post("/imports", params={"name": name}, content="".join(lines), headers=JSONL)
        assert answer.status_code == status, answer.text
        return answer.json()

    return post


@pytest.fixture
def targets(api):
    def rows(selection="source_validation", **filters):
        filters |= {"role": "target", "selection": selection}
        return api.get("/results", params=filters).json()["items"]

    return rows


@pytest.fixture
def client(settings, database):
    with connect(settings) as opened:
        yield opened


def values(rows):
    return [row["value"] for row in rows]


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


def test_the_command_prints_the_tables_and_updates_a_sweep_that_has_grown(
    tmp_path, real_data, monkeypatch
):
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
def test_each_rule_chooses_by_its_own_score_and_never_by_the_reported_one(send, targets):
    folds = [
        line(step, inside=(0.99, score, score), test_envs=[other, 0], hparams_seed=draw)
        for draw, scores in enumerate([(0.2, 0.7), (0.6, 0.3)])
        for step, score in zip((0, 10), scores, strict=True)
        for other in (1, 2)
    ]
    send(
        *(point(0, 0.11, sources=0.9), point(10, 0.12, sources=0.5, oracle=0.2)),
        point(0, 0.99, sources=0.6, oracle=0.9, hparams_seed=1),
        point(10, 0.14, sources=0.7, oracle=0.3, hparams_seed=1),
        *folds,
    )
    assert [values(targets(rule)) for rule in RULES.values()] == [[0.11], [0.12], [0.14]]
    assert targets("oracle")[0]["warnings"][0].startswith("oracle:")


@one_database
def test_a_tie_goes_to_the_last_draw_and_its_first_step(send, targets):
    send(*(point(s, d / 2 + s / 100, 0.5, hparams_seed=d) for d in (1, 0) for s in (10, 0)))
    assert values(targets()) == [0.5]


@one_database
@pytest.mark.parametrize(
    ("text", "value", "note"),
    [
        (point(0, 0.1, 0.5) + point(10, 0.2, 0.9)[:-30], 0.1, "cut short.*line 2"),
        (point(0, 0.1, 0.5) + point(10, 0.2, math.nan), 0.1, "NaN are left out: line 2"),
        (point(0, 0.1, 0.5) + point(5, 0.9, 0.9) + point(0, 0.2, 0.4), 0.2, "restarted"),
        (point(0, 0.1, 0.9) + point(5, 0.9, 0.9)[:50] + point(0, 0.2, 0.4), 0.2, "restarted"),
        (point(0, 0.1, 0.8) + point(5, 0.9, 0.9) + point(5, 0.2, 0.4), 0.1, "restarted"),
        (point(0, 0.9, 0.9, output_dir="a") + point(5, 0.2, 0.4, output_dir="b"), 0.2, "repeat"),
        (point(0, 0.1, 0.5) + line(test_envs=[0, 1, 2]), 0.1, "neither one domain nor two"),
    ],
    ids=["cut", "nan", "restarted", "restarted-mid-line", "resumed", "repeated", "three-held-out"],
)
def test_what_is_mended_is_said(send, targets, text, value, note):
    notes = "\n".join(send(text)["notes"])
    assert re.search(note, notes)
    assert "Unfinished runs count" in notes
    (row,) = targets()
    assert row["value"] == value
    assert row["warnings"][0].startswith("unfinished_runs: 1 ")


@one_database
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "There is no record"),
        ("<html>\n", "damaged are left out: line 1"),
        (line() + '{"epoch": 1}', "line 2: this is no record of DomainBed's"),
        (line(outside=(50, 50, 50)), "env0_out_acc is 50, and must be a number from 0 to 1"),
        (line(inside=()), "lacks env0_in_acc"),
        (line(test_envs=[3]), "test_envs are [3]"),
        (line(trial_seed=-1), "args.trial_seed"),
        (line(algorithm="a\0"), "args.algorithm"),
        (line(step=math.inf), "its step is inf"),
        (line(test_envs=[0, 1]), "no figure without a run that holds out one domain"),
        (line() + line(outside=(0.5, 0.5), seed=1), "has 3 domains in"),
        ("[" * 100_000, "a line is longer"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_refused_and_nothing_is_stored(api, send, text, message):
    assert message in send(text, status=422)["detail"]
    assert api.get("/experiments").json()["items"] == []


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


@one_database
def test_settings_are_kept_apart_and_seeds_are_not_chosen_among(api, send):
    send(
        *(point(10, 0.2 * seed, 0.1 * seed, seed=seed, algorithm="GroupDRO") for seed in (1, 2)),
        *(point(10, 0.5, 0.5, hparams=f'{{"lr": {lr}}}') for lr in (1, 2)),
        *(point(10, 0.5, 0.5, algorithm="IB_ERM", eps=eps, wandb="x") for eps in (1, 2)),
        *(point(10, 0.5, 0.5, algorithm="MMD", trial_seed=n, wandb=n) for n in (1, 2)),
    )
    (table,) = api.get("/tables?selection=source_validation&dataset=FACTORY").json()["items"]
    cells = {each["label"]: each["cells"]["env0"]["target"] for each in table["lines"]}
    assert {label: cell["seeds"] for label, cell in cells.items()} == {
        "group_dro": [1, 2],
        **{f"ib_erm (eps {n})": [0] for n in (1, 2)},
        "mmd": [1, 2],
        **{f"sagnet (lr {n})": [0] for n in (1, 2)},
    }
    assert cells["group_dro"]["mean"] == pytest.approx(0.3)
    assert len(api.get("/results?algorithm=IB-ERM&role=target").json()["items"]) == 4


@one_database
@pytest.mark.parametrize(
    ("accuracy", "changes", "n"),
    [
        (1000 / 1639, {}, 1639),
        (1001 / 1024, {"holdout_fraction": 0.5}, 1024),
        (701 / 820, {"uda_holdout_fraction": 0.5}, 820),
        (100 / 202, {}, None),  # a sample of PACS
        (1.0, {}, None),  # true of any size
        (0.25, {"holdout_fraction": 0.5}, None),  # true of four images
    ],
)
def test_n_is_given_only_where_the_records_bear_it_out(send, targets, accuracy, changes, n):
    send(line(10, [accuracy] * 4, [0.5] * 4, dataset="PACS", **changes))
    (row,) = targets(dataset="pacs", held_out="A")
    assert (row["held_out"], row["n"], row["ci_low"] is None) == ("art_painting", n, n is None)


def test_an_import_replaces_only_a_part_of_itself_and_can_be_deleted(api, send, targets):
    small = point(0, 0.1, 0.5)
    grown = small + point(10, 0.2, 0.6) + point(10, 0.3, 0.6, trial_seed=1, note="\0")
    first, again, larger = send(small), send(small), send(grown)
    assert [each["replaced"] for each in (first, again, larger)] == [False, True, True]
    assert values(targets(experiment_id=first["experiment_id"])) == [0.2, 0.3]
    others = [send(point(0, 0.9, 0.5, output_dir="elsewhere")), send(grown, name="copy")]
    assert [each["replaced"] for each in others] == [False, False]
    assert len({row["setting_id"] for row in targets()}) == 3
    assert api.delete(f"/experiments/{first['experiment_id']}").status_code == 204
    assert values(targets()) == [0.9, 0.2, 0.3]


@one_database
def test_imported_rows_are_marked_everywhere_and_stand_apart(api, database, send):
    record(database, {"dataset": "vlcs"}, lambda *_: 0.5, metrics=["clean"])
    hostile = "<i>x</i>"
    own = send(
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


@given(st.integers(1, 150_000), st.floats(0, 1))
def test_the_interval_is_scipys(n, share):
    for count in {round(share * n), 1, n - 1}:
        assert exact_interval(count, n) == pytest.approx(
            binomtest(count, n).proportion_ci(), abs=1e-8
        )
