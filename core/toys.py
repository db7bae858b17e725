"""Zou and Liu's two toy models, in which the cost of an unseen domain has a closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import TypeVar

import torch
from torch import Tensor, nn

from shiftproof.core.catalogue.distances import d_avg
from shiftproof.core.datasets.colored import COLOUR_NOISE
from shiftproof.core.errors import InputError
from shiftproof.core.library import evaluate
from shiftproof.core.text import numbers

Number = TypeVar("Number", int, float)

_DOMAINS = range(3)
_SMALLEST, _LARGEST = 1e-6, 1e6


@dataclass(frozen=True, kw_only=True)
class GaussianToyCase:
    """The best robust linear classifier of two domains, on the third."""

    #: 0, 1 or 2: the domain whose mean is turned that many times.
    held_out: int
    #: Its mean angle to the two sources, in degrees.
    d_avg: float
    #: The robust error, in closed form.
    error: float
    #: The share of sampled examples that are wrong or that `evaluate`'s PGD breaks.
    pgd_error: float
    #: The number of those examples.
    n: int


@dataclass(frozen=True, kw_only=True)
class ColoredToyCase:
    """The linear model of least exponential loss on two colour domains, on the third."""

    held_out: str
    d_avg: float
    #: How often colour agrees with the label, counted in the direction that prevails in training.
    source_agreement: float
    target_agreement: float
    #: The weight on colour, times that feature's size.
    spurious_weight: float
    source_loss: float
    target_loss: float


def gaussian_toy(
    *,
    angle: float = 30,
    mean_norm: float = 2,
    sigma: float = 1,
    epsilon: float = 0.5,
    examples: int = 10_000,
    seed: int = 0,
) -> list[GaussianToyCase]:
    """Hold out each of three domains, in which x ~ N(±μ, σ²I) with μ turned by `angle` degrees.

    `epsilon` is an ℓ2 radius, in the units of x. Raises `ValueError` for an argument that cannot
    be used, such as an angle at which the best classifier is not known.
    """
    mean_norm = _checked("mean_norm", numbers.real_between, mean_norm, _SMALLEST, _LARGEST)
    sigma = _checked("sigma", numbers.real_between, sigma, _SMALLEST, _LARGEST)
    epsilon = _checked("epsilon", numbers.real_between, epsilon, 0, mean_norm)
    angle = _checked("angle", numbers.real, angle)
    widest = math.degrees(math.acos(epsilon / mean_norm))
    if not 0 < angle <= widest or angle >= 90:  # at 90 the two ends cancel
        raise InputError(
            "angle: the closed form holds between 0 and arccos(epsilon / mean_norm), here "
            f"{widest:.4g} degrees. Give an angle between them."
        )
    examples = _checked("examples", numbers.whole_between, examples, 1, 10_000_000)
    seed = _checked("seed", numbers.seed, seed)

    generator = torch.Generator().manual_seed(seed)
    turns = torch.tensor(_DOMAINS, dtype=torch.float64).mul(angle).deg2rad()
    means = mean_norm * torch.stack([turns.cos(), turns.sin()], dim=1)
    cases = []
    for held_out in _DOMAINS:
        sources = [domain for domain in _DOMAINS if domain != held_out]
        direction = nn.functional.normalize(means[sources].sum(dim=0), dim=0, eps=0)
        labels = torch.randint(2, (examples,), generator=generator)
        noise = torch.randn(examples, 2, generator=generator, dtype=torch.float64)
        points = (2 * labels[:, None] - 1) * means[held_out] + sigma * noise
        case = GaussianToyCase(
            held_out=held_out,
            d_avg=fmean(abs(source - held_out) * angle for source in sources),
            error=NormalDist().cdf((epsilon - float(direction @ means[held_out])) / sigma),
            pgd_error=_pgd_error(direction, points, labels, epsilon, seed),
            n=examples,
        )
        cases.append(case)
    return cases


def _pgd_error(
    direction: Tensor, points: Tensor, labels: Tensor, epsilon: float, seed: int
) -> float:
    # `evaluate` clips to [0, 1], so the plane is shrunk until no ball reaches an edge.
    scale = 0.5 / (float(points.abs().max()) + epsilon)
    images = (0.5 + scale * points).float().view(-1, 1, 1, 2)
    with torch.random.fork_rng(devices=[]):
        layer = nn.Linear(2, 2)
    weight = torch.stack([-direction, direction])
    layer.load_state_dict({"weight": weight, "bias": -0.5 * weight.sum(dim=1)})
    model, radius = nn.Sequential(nn.Flatten(), layer), scale * epsilon
    report = evaluate(model, images, labels, epsilon=radius, attacks="pgd", norm="l2", seed=seed)
    return int((~report.robust["pgd"]).sum()) / len(labels)


def colored_toy(*, invariant_loss: float = 1) -> list[ColoredToyCase]:
    """Hold out each of ColoredMNIST's domains, for a model that sees a shape and a colour.

    `invariant_loss` is E exp(−y·w·x) of the shape alone, and scales every loss.
    """
    invariant_loss = _checked("invariant_loss", numbers.real_between, invariant_loss, 0, _LARGEST)

    def loss(agreement: float, weight: float) -> float:
        return invariant_loss * (agreement * math.exp(-weight) + (1 - agreement) * math.exp(weight))

    cases = []
    for held_out, noise in COLOUR_NOISE.items():
        source = fmean(1 - other for name, other in COLOUR_NOISE.items() if name != held_out)
        source, target = (source, 1 - noise) if source >= 0.5 else (1 - source, noise)
        weight = math.log(source / (1 - source)) / 2
        case = ColoredToyCase(
            held_out=held_out,
            d_avg=d_avg("colored_mnist", held_out),
            source_agreement=source,
            target_agreement=target,
            spurious_weight=weight,
            source_loss=loss(source, weight),
            target_loss=loss(target, weight),
        )
        cases.append(case)
    return cases


def _checked(name: str, check: Callable[..., Number], *arguments: object) -> Number:
    try:
        return check(*arguments)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
