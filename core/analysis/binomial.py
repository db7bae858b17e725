"""The Clopper-Pearson interval without SciPy, which an API host lacks."""

from math import exp, lgamma, log, log1p

_TAIL = 0.025


def exact_interval(successes: int, trials: int) -> tuple[float, float]:
    """The two-sided 95 % interval."""
    return _lower(successes, trials), 1 - _lower(trials - successes, trials)


def _lower(k: int, n: int) -> float:
    """The rate at which k or more successes have the probability `_TAIL`.

    That probability's logarithm is concave in the rate's, so Newton's method cannot stray.
    """
    if k in (0, n):
        return exp(log(_TAIL) / n) if k else 0.0
    ways = lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    rate, step = k / n, 1.0
    while abs(step) > 1e-9:
        # The tail, as a multiple of the probability of exactly k.
        tail = term = 1.0
        for count in range(k, n):
            term *= (n - count) / (count + 1) * rate / (1 - rate)
            tail += term
            if term < 1e-15:
                break
        excess = ways + k * log(rate) + (n - k) * log1p(-rate) + log(tail / _TAIL)
        step = excess * tail / k
        rate *= exp(-step)
    return rate
