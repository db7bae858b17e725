import shutil
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize_scalar
from scipy.special import xlogy
from scipy.stats import multinomial, norm

from shiftproof.reporting import comparison
from shiftproof.reporting.paired import paired_interval
from support.needs import one_database
from support.recorded import record_outcomes

SPEC = {"dataset": "pacs", "held_out": "photo", "algorithm": ["erm", "at"]}


def by_optimiser(wins, losses, n, alpha=0.05):
    """The same test, with the restricted likelihood maximised numerically."""

    def excess(difference, sign):
        def cost(q):
            shares = np.array([q + difference, q, 1 - 2 * q - difference]).clip(1e-300)
            return -xlogy([wins, losses, n - wins - losses], shares).sum()

        bounds = (max(0, -difference), (1 - difference) / 2)
        q = minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12}).x
        spread = np.sqrt(n * (2 * q + difference - difference**2))
        return sign * (wins - losses - n * difference) - 1 - norm.isf(alpha / 2) * spread

    seen = (wins - losses) / n
    return brentq(excess, -0.999, seen, args=1), brentq(excess, seen, 0.999, args=-1)


@pytest.mark.parametrize("counts", [(0, 0, 200), (3, 0, 50), (1, 7, 30), (120, 80, 1000)])
def test_the_interval_equals_one_found_numerically(counts):
    assert paired_interval(*counts) == pytest.approx(by_optimiser(*counts), abs=1e-6)


@pytest.mark.parametrize(("n", "alpha"), [(5, 0.05), (25, 0.05), (200, 0.05), (25, 0.01)])
def test_the_interval_covers_the_truth_however_few_pairs_differ(n, alpha):
    counts = [(b, c, n - b - c) for b, c in product(range(26), repeat=2) if b + c <= n]
    lows, highs = np.array([paired_interval(b, c, n, alpha) for b, c, _ in counts]).T
    for wins, losses in product(np.linspace(0, min(0.499, 8 / n), 15), repeat=2):
        chances = multinomial.pmf(counts, n, [wins, losses, 1 - wins - losses])
        assert chances[(lows <= wins - losses) & (wins - losses <= highs)].sum() >= 1 - alpha


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 1000))
def test_the_interval_holds_the_estimate_and_has_width(wins, losses, same):
    n = max(1, wins + losses + same)
    low, high = paired_interval(wins, losses, n)
    assert -1 <= low <= (wins - losses) / n <= high <= 1
    assert low < high


def ahead_by(lead):
    """Of 100 examples, `lead(seed)` are right only for at, or if negative only for erm."""
    return lambda r: np.arange(100) < 50 + (r.algorithm == "at") * lead(r.seed)


def compared(api, query="algorithm=at&algorithm=erm"):
    answer = api.get(f"/comparisons?role=target&{query}")
    assert answer.status_code == 200, answer.text
    return answer.json()["items"]


def test_verdicts(api, settings, database):
    leads = {0: 20, 1: 3, 2: -20, 3: 0}
    record_outcomes(settings, database, SPEC | {"seed": list(leads)}, ahead_by(leads.get))

    def one(*seeds, order="algorithm=at&algorithm=erm"):
        (found,) = compared(api, order + "".join(f"&seed={seed}" for seed in seeds))
        return found

    clear = one(0)
    assert (clear["verdict"], clear["difference"]) == ("first", 0.2)
    assert (clear["ci_low"], clear["ci_high"]) == pytest.approx(by_optimiser(20, 0, 100), abs=1e-6)
    assert "at is ahead of erm: +20.0 points" in clear["summary"]
    assert one(0, order="algorithm=erm&algorithm=at")["verdict"] == "second"
    assert one(1)["verdict"] == one(3)["verdict"] == "within_noise"
    assert one(0, 2)["verdict"] == "seeds_disagree"
    halves = np.mean([by_optimiser(lead, 0, 100, 0.025) for lead in (20, 3)], axis=0)
    assert [one(0, 1)[end] for end in ("ci_low", "ci_high")] == pytest.approx(halves, abs=1e-6)


@one_database
def test_the_same_examples_under_many_seeds_are_no_more_evidence(api, settings, database):
    record_outcomes(settings, database, SPEC | {"seed": list(range(8))}, ahead_by(lambda _: 3))
    (found,) = compared(api)
    assert (len(found["seeds"]), found["verdict"]) == (8, "within_noise")
    assert paired_interval(8 * 3, 0, 8 * 100)[0] > 0  # pooling would have called it


@one_database
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"index": np.arange(1, 101)}, "different examples"),
        ({"fingerprint": "other images"}, "images changed"),
        ({"fingerprint": None}, "no record of its data"),
        ({"right": lambda _: np.ones(60, bool)}, "same max_examples"),
        ({"spec": SPEC | {"algorithm": "at", "train": {"image_size": 32}}}, "different sizes"),
        ({}, "lost"),
    ],
)
def test_other_examples_are_not_compared(api, settings, database, changes, cause):
    given = {"spec": SPEC | {"algorithm": "at"}, "right": ahead_by(lambda _: 30)}
    record_outcomes(settings, database, SPEC | {"algorithm": "erm"}, given["right"])
    record_outcomes(settings, database, **given | changes)
    if not changes:
        shutil.rmtree(settings.home / "artifacts/evaluations")
    (found,) = compared(api)
    assert (found["verdict"], found["difference"], found["seeds"]) == ("not_comparable", None, [])
    assert cause in found["summary"]


@one_database
def test_pages_and_refusals(api, settings, database, monkeypatch):
    spec = SPEC | {"held_out": "all", "seed": [0, 1]}
    record_outcomes(settings, database, spec, ahead_by(lambda _: 9))
    whole, both = compared(api), "algorithm=at&algorithm=erm"
    assert len(whole) == 4
    assert compared(api, f"{both}&dataset=vlcs") == compared(api, "algorithm=at&algorithm=x") == []
    monkeypatch.setattr(comparison, "MAX_SEEDS", 7)
    page = api.get(f"/comparisons?role=target&{both}").json()
    assert (page["items"], compared(api, f"{both}&cursor={page['next']}")) == (whole[:3], whole[3:])
    monkeypatch.setattr(comparison, "MAX_SEEDS", 1)
    for query, message in (
        ("algorithm=at", "two different algorithms"),
        ("algorithm=at&algorithm=AT", "two different algorithms"),
        (f"{both}&metrik=pgd", "Did you mean 'metric'"),
        (both, "Filter on seed"),
    ):
        answer = api.get(f"/comparisons?{query}")
        assert (answer.status_code, message in answer.json()["detail"]) == (422, True)
