"""How DomainBed's records are read and chosen among."""

import json
import math
import re
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import settings as configured
from hypothesis import strategies as st
from scipy.stats import binomtest

from shiftproof.api.app import create_app
from shiftproof.core.analysis.intervals import interval
from shiftproof.store.db.database import Database
from shiftproof.store.db.migration import migrate
from shiftproof.store.settings import Settings
from support.sweep_records import JSONL, RULES, line, point, send, targets, values


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("home"))
    with closing(Database(settings.database_url)) as database:
        migrate(database)
    with TestClient(create_app(settings), "http://localhost") as client:
        yield client


@pytest.fixture
def api(service):
    """One service for all these cases, emptied after each."""
    yield service
    for each in service.get("/experiments?runs=false").json()["items"]:
        service.delete(f"/experiments/{each['id']}")


def test_each_rule_chooses_by_its_own_score_and_never_by_the_reported_one(api):
    folds = [
        line(step, inside=(0.99, score, score), test_envs=[other, 0], hparams_seed=draw)
        for draw, scores in enumerate([(0.2, 0.7), (0.6, 0.3)])
        for step, score in zip((0, 10), scores, strict=True)
        for other in (1, 2)
    ]
    send(
        api,
        *(point(0, 0.11, sources=0.9), point(10, 0.12, sources=0.5, oracle=0.2)),
        point(0, 0.99, sources=0.6, oracle=0.9, hparams_seed=1),
        point(10, 0.14, sources=0.7, oracle=0.3, hparams_seed=1),
        *folds,
    )
    assert [values(targets(api, rule)) for rule in RULES.values()] == [[0.11], [0.12], [0.14]]
    assert targets(api, "oracle")[0]["warnings"][0].startswith("oracle:")


def test_a_tie_goes_to_the_last_draw_and_its_first_step(api):
    send(api, *(point(s, d / 2 + s / 100, 0.5, hparams_seed=d) for d in (1, 0) for s in (10, 0)))
    assert values(targets(api)) == [0.5]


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
def test_what_is_mended_is_said(api, text, value, note):
    notes = "\n".join(send(api, text)["notes"])
    assert re.search(note, notes)
    assert "Unfinished runs count" in notes
    (row,) = targets(api)
    assert row["value"] == value
    assert row["warnings"][0].startswith("unfinished_runs: 1 ")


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
def test_what_cannot_be_read_is_refused_and_nothing_is_stored(api, text, message):
    assert message in send(api, text, status=422)["detail"]
    assert api.get("/experiments").json()["items"] == []


def test_settings_are_kept_apart_and_seeds_are_not_chosen_among(api):
    send(
        api,
        *(point(10, 0.2 * seed, 0.1 * seed, seed=seed, algorithm="GroupDRO") for seed in (1, 2)),
        *(point(10, 0.5, 0.5, hparams=f'{{"lr": {lr}}}') for lr in (1, 2)),
        *(point(10, 0.5, 0.5, algorithm="IB_ERM", eps=eps, wandb="x") for eps in (1, 2)),
        *(point(10, 0.5, 0.5, algorithm="MMD", trial_seed=n, wandb=n) for n in (1, 2)),
    )
    (table,) = api.get("/tables?selection=source_validation&dataset=FACTORY").json()["items"]
    cells = {each["label"]: each["cells"]["env0"]["target"] for each in table["lines"]}
    assert {label: cell["seeds"] for label, cell in cells.items()} == {
        "group_dro": [1, 2],
        **{f"ib_erm (--eps {n})": [0] for n in (1, 2)},
        "mmd": [1, 2],
        **{f"sagnet (lr {n})": [0] for n in (1, 2)},
    }
    assert cells["group_dro"]["mean"] == pytest.approx(0.3)
    assert len(api.get("/results?algorithm=IB-ERM&role=target").json()["items"]) == 4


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
def test_n_is_given_only_where_the_records_bear_it_out(api, accuracy, changes, n):
    send(api, line(10, [accuracy] * 4, [0.5] * 4, dataset="PACS", **changes))
    (row,) = targets(api, dataset="pacs", held_out="A")
    assert (row["held_out"], row["n"], row["ci_low"] is None) == ("art_painting", n, n is None)


ODD = st.sampled_from(
    [None, True, -1, 0, 1.0, math.nan, 10**30, "", "1", "-a", "\0\ud800", [], {"": []}]
)
FIELDS = [*json.loads(line())["args"], "backbone", "task", "draws", "\0"]


@configured(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), ODD, max_size=2), min_size=2, max_size=2))
def test_odd_arguments_are_read_or_refused(api, changes):
    answer = api.post("/imports", content="".join(line(**each) for each in changes), headers=JSONL)
    assert answer.status_code in (201, 422)
    if answer.status_code == 201:
        own = {"experiment_id": answer.json()["experiment_id"], "format": "markdown"}
        assert "50.0" in api.get("/tables", params=own).text


@configured(max_examples=15)
@given(st.integers(1, 150_000), st.floats(0, 1))
def test_the_interval_is_scipys(n, share):
    for count in {round(share * n), 1, n - 1}:
        assert interval(count, n) == pytest.approx(binomtest(count, n).proportion_ci(), abs=1e-8)
