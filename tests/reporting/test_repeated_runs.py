"""Of runs that repeat one another, every reader of results shows the newest."""

import re

import pytest
from sqlalchemy import update

from shiftproof.reporting.figures.experiment_results import Scope, gather
from shiftproof.reporting.figures.registry import FIGURES, Kind
from shiftproof.store.db.tables import results, runs
from support.samples import quick_spec
from support.staged import stage, surviving


@pytest.mark.parametrize("targets", [(0.2, 0.7, 0.35), (0.7, 0.45, 0.2)])
def test_every_reader_gives_the_newest_figure(api, settings, database, monkeypatch, targets):
    spec = quick_spec(
        sigma=0.25,
        evaluate={"attacks": ["pgd"]},
        certify={"radii": [0.25]},
        distances={"metrics": ["d_avg"]},
    )
    ids = [
        stage(settings, database, spec, lambda _, name, t=t: surviving(t + 0.1 * (name != "30")))
        for t in targets
    ]
    with database.write() as connection:
        connection.execute(
            update(results).filter_by(experiment_id=ids[-1], metric="d_avg").values(value=99)
        )
        for table in (runs, results):
            connection.execute(update(table).values(experiment_id=ids[0]))
    path, target = f"/experiments/{ids[0]}", targets[-1]
    expected = pytest.approx((target + 0.1, target))

    for metric in ("pgd", "certified"):
        (table,) = api.get(f"/tables?metric={metric}").json()["items"]
        cell = table["lines"][0]["cells"]["30"]
        assert (cell["source"]["mean"], cell["target"]["mean"]) == expected

    (family,) = api.get(f"{path}/certificates").json()["items"]
    curves = [*family["source"]["curves"], *family["target"]["curves"]]
    assert [each["accuracy"][0] for each in curves] == expected

    pairs = api.get(f"{path}/distances").json()["items"]
    assert [each["robustness"]["metric"] for each in pairs] == ["pgd", "certified"]
    for (point,) in (each["points"] for each in pairs):
        assert (point["distance"], (point["source"], point["target"])) == (99, expected)

    def traces(name):
        found = gather(api.app.state.services, ids[0], Scope())
        return FIGURES[name].chart(found).panels[0].traces

    (trace,) = traces("transfer")
    assert [each / 100 for each in (*trace.x, *trace.y)] == expected
    assert [each.y[each.x.index(0.25)] / 100 for each in traces("certified")[::-1]] == expected
    (trace,) = traces("distance")
    assert [*trace.x, *trace.y] == pytest.approx([99, 10])

    monkeypatch.setattr(Kind, "draw", lambda *_: b"")
    printed = set(re.findall(r"\b\d\d\.0(?= \()", api.get(f"{path}/report").text))
    newest, *older = ({f"{100 * t:.1f}", f"{100 * t + 10:.1f}"} for t in targets[::-1])
    assert newest <= printed
    assert printed.isdisjoint(set().union(*older))
