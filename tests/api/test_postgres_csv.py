"""The CSV that Postgres writes is the one that Python writes."""

import csv
import io
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sqlalchemy import update

from shiftproof.core.text.spreadsheets import COMPUTED
from shiftproof.store.db.tables import results
from support.samples import quick_spec
from support.staged import stage, surviving

pytestmark = pytest.mark.parametrize("settings", ["postgres"], indirect=True)

BLANKS = [each for each in map(chr, range(0x10000)) if re.match(r"\s", each)]
AWKWARD = st.sampled_from([*BLANKS, *"=+-@'\",\\.%a1é\uff1d"])
TEXT = st.text(AWKWARD | st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


def table(api, **query):
    text = api.get("/results", params={"format": "csv", **query}).raise_for_status().content
    rows = list(csv.DictReader(io.StringIO(text.decode(), newline="")))
    return [row | {"details": json.loads(row["details"])} for row in rows]


@pytest.fixture
def staged(settings, database):
    return stage(settings, database, quick_spec(sigma=0.25), lambda *_: surviving(0.5, 10))


def test_any_text_and_number_come_out_alike(api, database, staged):
    assert all(COMPUTED.match(f"{blank}=1") for blank in BLANKS)

    @given(TEXT, st.floats(allow_nan=False, allow_infinity=False, min_value=-1e14, max_value=1e14))
    @example("", 1.0)
    @example("\u2003-90%", 1e-05)
    def check(text, number):
        values = {"environment": text, "value": number, "warnings": [text], "details": {text: 5e-5}}
        with database.write() as connection:
            connection.execute(update(results).values(values))
        # With a limit, Python writes it.
        assert table(api, metric="clean") == table(api, metric="clean", limit=1000) != []

    check()


@pytest.mark.parametrize("size", [1, 4, 6])
def test_pages_filters_and_cursors_lose_no_row(api, staged, monkeypatch, size):
    monkeypatch.setattr("shiftproof.store.results.postgres_csv.EXPORT_PAGE", size)
    for query in (
        {},
        {"metric": ["clean", "pgd"], "cursor": 7},
        {"epsilon": 0.1, "with_clean": True},
        {"environment": ["30", "'); --%s %(x)s \\"], "model_id": []},
    ):
        assert table(api, **query) == table(api, **query, limit=1000) != []
    assert table(api, model_id="100%'") == []
