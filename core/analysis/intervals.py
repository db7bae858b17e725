"""Clopper-Pearson bounds on a proportion."""

from scipy.special import betaincinv


def lower_bound(successes: float, trials: int, alpha: float) -> float:
    """The true proportion is below this with probability at most `alpha`."""
    return float(betaincinv(successes, trials - successes + 1, alpha)) if successes > 0 else 0.0


def interval(successes: float, trials: int) -> tuple[float, float]:
    """The two-sided 95 % interval."""
    return lower_bound(successes, trials, 0.025), 1 - lower_bound(trials - successes, trials, 0.025)
