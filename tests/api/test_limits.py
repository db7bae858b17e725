"""Each documented limit is met before any run is made."""

import pytest

from support.needs import one_database
from support.samples import quick_spec

JSON = {"Content-Type": "application/json"}
MANY = list(range(1, 50_001))


@one_database
@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"seed": MANY, "epsilon": [each / 1e5 for each in MANY], "held_out": "all"}, "50,000"),
        ({"seed": MANY[:51], "search": {"draws": 1000}}, "50,000"),
        (
            {"seed": MANY[:20_000], "evaluate": {"epsilons": [n / 1e3 for n in MANY[:99]]}},
            "1,000,000",
        ),
        ({"seed": [*MANY, 0]}, "50,000"),
        ({"train": {"steps": 10**7 + 1}}, "10,000,000"),
        ({"train": {"image_size": 1025}}, "1,024"),
        ({"train": {"batch_size": 4097}}, "4,096"),
        ({"sigma": 0.25, "certify": {"samples": 10**8 + 1}}, "100,000,000"),
        ({"tags": [[[[[[[[["deep"]]]]]]]]]}, "8 deep"),
    ],
)
def test_a_spec_past_a_limit_is_refused_before_it_is_expanded(api, monkeypatch, changes, limit):
    monkeypatch.setattr("shiftproof.spec.grid.Grid.cells", None)
    answer = api.post("/experiments", json=quick_spec(**changes))
    assert answer.status_code == 422
    assert limit in answer.json()["detail"]


@one_database
def test_a_long_list_of_wrong_names_stops_at_the_first(api):
    answer = api.post("/experiments", json=quick_spec(algorithm=[f"a{each}" for each in MANY]))
    assert [fault["field"] for fault in answer.json()["errors"]] == ["algorithm"]


@one_database
def test_a_large_body_is_refused_whether_or_not_its_length_is_announced(api):
    for content in (b" " * (2**20 + 1), iter([b" " * 2**19] * 3)):
        assert api.post("/experiments", content=content, headers=JSON).status_code == 413
    assert api.post("/experiments", content=b"[" * 10**5, headers=JSON).status_code == 422
    assert api.get("/results?limit=1001").status_code == 422
