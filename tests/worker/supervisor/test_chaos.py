import pytest

from support.chaos import wreak
from support.chaos_lab import PROCESS_FAULTS, SERVER_FAULTS


@pytest.mark.slow
@pytest.mark.parametrize(
    "embedded", [False, pytest.param(True, marks=pytest.mark.long)], ids=["deployed", "embedded"]
)
def test_every_run_gives_its_one_set_of_results_whatever_breaks(tmp_path, embedded):
    kinds = PROCESS_FAULTS + (() if embedded else SERVER_FAULTS)
    report = wreak(tmp_path, len(kinds), seed=0, embedded=embedded)
    assert set(report["faults"]) == set(kinds)
    assert report["attempts"]["succeeded"] == report["runs_and_draws"] > 2 * len(kinds)
    assert report["audits"]
    assert report["causes"], "no fault struck a run"
