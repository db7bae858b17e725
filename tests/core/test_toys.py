"""The toy models against their published closed forms."""

import math
import runpy

import pytest
import scipy.optimize
import torch

from shiftproof.core import colored_toy, gaussian_toy, toys
from support.processes import ROOT


def test_the_example_meets_the_published_errors(capsys):
    runpy.run_path(str(ROOT / "examples/toys.py"))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[2:5]]
    assert [line[1:3] for line in lines] == [
        ["45", "0.180302"],
        ["30", "0.066807"],
        ["45", "0.180302"],
    ]
    for error, attacked in (map(float, line[2:]) for line in lines):
        assert abs(attacked - error) < 3 * math.sqrt(error * (1 - error) / 20_000)


@pytest.mark.parametrize("epsilon", [0, 0.5, 1.5])
def test_pgd_breaks_the_points_whose_margin_is_within_reach(monkeypatch, epsilon):
    exact, attack = [], toys._pgd_error

    def watched(direction, points, labels, *rest):
        margins = (2 * labels - 1) * (points @ direction)
        exact.append(int((margins <= epsilon).sum()) / len(labels))
        return attack(direction, points, labels, *rest)

    monkeypatch.setattr(toys, "_pgd_error", watched)
    before = torch.get_rng_state()
    cases = gaussian_toy(epsilon=epsilon, examples=1000)
    assert [case.pgd_error for case in cases] == pytest.approx(exact, abs=0.0011)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    "arguments",
    [{"angle": 0}, {"angle": 76}, {"epsilon": 3}, {"sigma": 0}, {"examples": 0}, {"seed": -1}],
)
def test_an_argument_outside_the_closed_form_is_named(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))}: "):
        gaussian_toy(**arguments)


@pytest.mark.parametrize(
    ("held_out", "agreement", "factor"),
    [("+80%", 0.5, 0), ("+90%", 0.55, 0.45), ("-90%", 0.85, 0.75)],
)
def test_the_colour_toy_has_the_published_gaps(held_out, agreement, factor):
    (case,) = (each for each in colored_toy(invariant_loss=0.4) if each.held_out == held_out)
    best = scipy.optimize.minimize_scalar(
        lambda weight: 0.4 * (agreement * math.exp(-weight) + (1 - agreement) * math.exp(weight))
    )
    assert case.source_agreement == pytest.approx(agreement)
    assert (case.spurious_weight, case.source_loss) == pytest.approx((best.x, best.fun), abs=1e-6)
    spread = 0.4 * (math.exp(best.x) - math.exp(-best.x))
    assert case.target_loss - case.source_loss == pytest.approx(factor * spread, abs=1e-6)
