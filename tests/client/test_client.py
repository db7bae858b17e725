import io
import sys

import httpx
import pytest

from shiftproof.cli.local.embedded import connect
from shiftproof.client import Client, ServiceError, polling
from support.needs import one_database
from support.recorded import record


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(polling, "time", fake := Clock())
    return fake


def state(status, left=None):
    counts = dict.fromkeys(("queued", "running", "succeeded", "failed", "cancelled"), 0)
    counts[status] += 1
    counts["succeeded"] += 1
    progress = 0.5 if status == "running" else 1
    found = {"status": status, "counts": counts, "progress": progress, "seconds_left": left}
    return httpx.Response(200, json=found | {"notice": None, "runs": [], "next_runs": None})


def scripted(*answers):
    """A client whose service gives these in turn, and then the last for ever."""
    queries = []

    def answer(request):
        found = answers[min(len(queries), len(answers) - 1)]
        queries.append(request.url.query.decode())
        if isinstance(found, Exception):
            raise found
        return found

    return Client(transport=httpx.MockTransport(answer)), queries


def test_wait_polls_cheaply_and_outlasts_a_restart(clock, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    down = (httpx.ConnectError("refused"), httpx.Response(502, text="<html>"))
    client, queries = scripted(state("running", 3725), *down, state("failed"))
    assert client.wait("a")["status"] == "failed"
    assert queries == ["runs=false"] * 4 + ["runs=true"]
    first, last = screen.getvalue().split("\r")[1:]
    assert first == "[##########----------] 50%, 1 of 2 runs done, 1:02:05 left"
    assert last.rstrip() == "[####################] 100%, 2 of 2 runs done, 1 failed"
    assert last.endswith("\n")


@pytest.mark.parametrize(
    ("answer", "timeout", "error", "seconds"),
    [
        (state("running"), 2.5, TimeoutError, 2.5),
        (httpx.ConnectError("refused"), 5, TimeoutError, 5),
        (httpx.ConnectError("refused"), None, ServiceError, 121),
        (httpx.Response(404, json={"detail": "deleted"}), None, ServiceError, 0),
    ],
)
def test_wait_gives_up(clock, capsys, answer, timeout, error, seconds):
    with pytest.raises(error):
        scripted(answer)[0].wait("a", timeout=timeout, progress=False)
    assert (clock.now, capsys.readouterr().err) == (seconds, "")


@one_database
def test_the_same_rows_come_as_dictionaries_and_as_a_frame(settings, database, monkeypatch):
    spec = {"dataset": "colored_mnist", "algorithm": ["erm", "at"]}
    experiment_id = record(database, spec, lambda *_: 0.25, warnings=["odd: é"])
    with connect(settings) as client:
        filters = {"held_out": ("+90%", "-90%"), "algorithm": "at", "seed": None}
        rows, frame = client.results(**filters), client.dataframe(**filters)
        assert len(rows) == 6
        assert frame.astype(object).where(frame.notna(), None).to_dict("records") == rows
        empty = client.dataframe(dataset="pacs")
        assert (len(empty), list(empty.columns)) == (0, list(rows[0]))
        assert str(empty["ci_low"].dtype) == "float64"
        assert client.table("latex").startswith("\\documentclass")
        assert len(client.compare("at", "erm", role="target")) == 3
        with pytest.raises(ServiceError, match="Did you mean 'dataset'"):
            client.dataframe(datset="pacs")
        with pytest.raises(ValueError, match="empty"):
            client.results(experiment_id=[])
        assert "<html" in client.report(experiment_id)

        monkeypatch.setitem(sys.modules, "pandas", None)
        with pytest.raises(ImportError, match="pip install pandas"):
            client.dataframe()
        client.delete(experiment_id)
        assert client.experiments() == client.tables() == []


def test_figures_take_filters():
    client, queries = scripted(httpx.Response(200, json={"items": []}))
    client.figures("a", seed=[0, 1], metric=None)
    client.figure("a", "transfer", "png", held_out=30)
    assert queries == ["seed=0&seed=1", "held_out=30&format=png"]
