import pytest
from pyautoattack import AutoAttack


@pytest.fixture
def brief_autoattack(monkeypatch):
    """Every stage runs, on a small budget. For tests in which more effort could only help."""

    def brief(*given, **named):
        suite = AutoAttack(*given, **named)
        suite.square.n_queries, suite.fab.n_iter = 100, 10
        suite.apgd.n_iter = suite.apgd_targeted.n_iter = 20
        return suite

    monkeypatch.setattr("shiftproof.core.attacks.autoattack.AutoAttack", brief)
