"""The figures that one environment's outcomes give."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from shiftproof.core.analysis.intervals import interval
from shiftproof.core.attacks.cascade import AttackOutcome
from shiftproof.core.catalogue.recipes import CertificateSettings
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.certification.certifier import CertificateOutcome
from shiftproof.core.certification.fixed import ABSTAIN, SELECTION_SAMPLES
from shiftproof.core.trust import majority_count


@dataclass(frozen=True)
class Figure:
    metric: str
    value: float
    n: int
    ci_low: float
    ci_high: float
    radius: float | None = None
    details: dict[str, object] = field(default_factory=dict)


def attack_figures(outcome: AttackOutcome, labels: Tensor) -> list[Figure]:
    clean, *attacked = (
        _share(name, int(robust.sum()), len(labels)) for name, robust in outcome.robust.items()
    )
    base: dict[str, object] = {"classifier": "base"}
    return [
        replace(clean, details=base),
        _share("majority", majority_count(labels), len(labels)),
        *(
            replace(figure, details=base | {"bound": "upper"} | outcome.details[figure.metric])
            for figure in attacked
        ),
    ]


def certificate_figures(
    outcome: CertificateOutcome, labels: Tensor, settings: CertificateSettings
) -> list[Figure]:
    smoothing, n = SMOOTHINGS[settings.smoothing], len(labels)
    ceiling = smoothing.ceiling(settings.sigma, settings.samples, settings.alpha)
    details: dict[str, object] = {
        "classifier": "smoothed",
        "method": settings.method,
        "samples": settings.samples,
        "selection_samples": SELECTION_SAMPLES,
        "alpha": settings.alpha,
        "unit": smoothing.unit,
        "ceiling": ceiling,
        "majority": majority_count(labels) / n,
    }
    lower = details | {"bound": "lower"}
    certified = [
        replace(_share("certified", int((outcome.radius >= r).sum()), n), radius=r, details=lower)
        for r in settings.radii
    ]
    abstained = _share("abstained", int((outcome.prediction == ABSTAIN).sum()), n)
    # Radii lie between 0 and the ceiling, and vary most if each is at one end. That case's
    # interval is therefore a cautious one, and never has zero width.
    total = float(outcome.radius.clamp_min(0).sum())
    low, high = interval(min(total / ceiling, n) if ceiling else 0, n)
    mean = min(total / n, ceiling)
    acr = Figure("acr", mean, n, low * ceiling, high * ceiling, details=lower)
    return [*certified, replace(abstained, details=details), acr]


def _share(metric: str, count: int, n: int) -> Figure:
    return Figure(metric, count / n, n, *interval(count, n))
