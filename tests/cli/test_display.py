import io

import pytest
from rich.console import Console

from shiftproof.cli.output import progress, tables
from shiftproof.core.text.numbers import as_typed
from support.needs import one_database
from support.samples import quick_spec


@pytest.mark.parametrize(
    ("epsilon", "text"),
    [
        (0.1, "0.1"),
        (0.2, "0.2"),
        (1, "1"),
        (4 / 255, "4/255"),
        (0.125 / 255, "0.125/255"),
        (0.5 / 255, "0.5/255"),
        (0.031, "0.031"),
    ],
)
def test_a_radius_is_shown_as_it_would_be_typed(epsilon, text):
    assert as_typed(epsilon) == text


@one_database
def test_a_narrow_window_cuts_no_figure(complete, monkeypatch):
    _, rows = complete(quick_spec(sigma=0.25, certify={"method": "fixed"}))
    rows[0]["warnings"] = ["odd: [red]\x1b[2J"]
    screen = io.StringIO()
    monkeypatch.setattr(tables, "out", Console(file=screen, width=30, markup=False))
    tables.print_results(rows)
    lines = screen.getvalue().splitlines()
    attacked, certified = (line.split() for line in lines if "target 30" in line)
    own = [row for row in rows if row["role"] == "target"]
    target = [f"{100 * row['value']:.1f}" for row in own]
    target[2:4] = (f"{row['value']:.3f}" for row in own[2:4])
    assert attacked == ["erm", "target", "30", "12", *target[:6]]
    assert certified[4:-1] == target[6:-1]
    assert "Warning (erm on 30): odd: [red]?[2J" in lines


def test_a_terminal_gets_bars_with_the_time_left(monkeypatch, capsys):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, width=100)
    monkeypatch.setattr(progress, "err", console)
    run = {"id": "a", "status": "running", "stage": "training", "algorithm": "at", "seed": 0}
    run |= {"held_out": "30", "epsilon": 0.1, "sigma": None, "backbone": "small_cnn", "model": None}
    with progress._Display(runs=1) as display:
        run |= {"progress": 0.4, "seconds_left": 50}
        counts = {"queued": 0, "running": 1}
        display.show({"counts": counts, "notice": None, "seconds_left": None}, [run])
        display.refresh()
    assert "at, small_cnn, held out 30, ε 0.1: training" in screen.getvalue()
    assert "0:00:50" in screen.getvalue()
    assert "this will take about 0:00:50 on its device" in capsys.readouterr().err
