import csv
import io
import json

import pyarrow.parquet
import pytest

from shiftproof.store.results import queries as results
from support.needs import one_database
from support.samples import quick_spec


@pytest.fixture
def rows(complete):
    return complete(quick_spec(epsilon="4/255", sigma=0.25, train={"steps": 3}))[1]


def test_filters_match_in_any_spelling_and_repeat(api, rows):
    def found(query):
        answer = api.get(f"/results?limit=1000&{query}")
        assert answer.status_code == 200, answer.text
        return answer.json()["items"]

    def where(**allowed):
        matching = [row for row in rows if all(row[name] in allowed[name] for name in allowed)]
        assert 0 < len(matching) < len(rows)
        return matching

    assert found("dataset=RotatedDigits&algorithm=ERM&seed=0&held_out=30&environment=all") == rows
    assert found("metric=pgd&metric=Clean&role=target") == where(
        metric=["pgd", "clean"], role=["target"]
    )
    assert found("epsilon=4/255&environment=15") == where(epsilon=[4 / 255], environment=["15"])
    assert found("sigma=0.25&radius=0") == where(radius=[0])
    for name in ("run_id", "model_id", "setting_id", "evaluation_id"):
        assert found(f"{name}={rows[0][name]}") == where(**{name: [rows[0][name]]})
    for nothing in ("dataset=pacs", "epsilon=0.0157", "held_out=-30", "dataset=' OR '1'='1"):
        assert found(nothing) == []


def test_pages_and_files_hold_the_same_rows(api, rows, monkeypatch):
    paged, params = [], {"limit": 7}
    while params.get("cursor", "") is not None:
        page = api.get("/results", params=params).json()
        paged += page["items"]
        params["cursor"] = page["next"]
    assert paged == rows

    monkeypatch.setattr(results, "EXPORT_PAGE", 10)
    table = pyarrow.parquet.read_table(io.BytesIO(api.get("/results?format=parquet").content))
    lines = list(csv.DictReader(io.StringIO(api.get("/results?format=csv").text)))
    for row, stored, line in zip(rows, table.to_pylist(), lines, strict=True):
        assert line == {name: "" if value is None else str(value) for name, value in stored.items()}
        assert stored | {name: json.loads(stored[name]) for name in ("warnings", "details")} == row

    cut = api.get("/results?format=csv&limit=5")
    rest = api.get(f"/results?format=csv&cursor={cut.headers['X-Next-Cursor']}")
    assert len(cut.text.splitlines()) + len(rest.text.splitlines()) == len(rows) + 2


@one_database
def test_an_empty_file_still_has_its_columns(api):
    assert api.get("/results?format=csv").text.startswith("experiment_id,run_id,")
    table = pyarrow.parquet.read_table(io.BytesIO(api.get("/results?format=parquet").content))
    assert (table.num_rows, str(table.schema.field("value").type)) == (0, "double")


@one_database
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("datset=pacs", "Did you mean 'dataset'"),
        ("format=xlsx", "json, csv, parquet"),
        ("limit=0", "from 1 to 1,000"),
        ("cursor=abc", "no cursor"),
        ("cursor=" + "9" * 30, "no cursor"),
        ("seed=one", "whole number"),
        ("epsilon=nan", "not a number"),
        ("dataset=%00", "control character"),
    ],
)
def test_a_bad_filter_is_refused_and_not_ignored(api, query, message):
    answer = api.get(f"/results?{query}")
    assert answer.status_code == 422
    assert message in answer.json()["detail"]
