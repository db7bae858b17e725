"""`evaluate` and `certify`: check the caller's arguments, run, and report."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.catalogue import numbers, smoothings
from shiftproof.core.catalogue.attacks import DEFAULT_ATTACKS, NORMS, check_epsilon, in_order
from shiftproof.core.catalogue.names import match
from shiftproof.core.catalogue.recipes import AttackSettings, CertificateSettings
from shiftproof.core.certification.certifier import certify_examples
from shiftproof.core.certification.fixed import ABSTAIN
from shiftproof.core.errors import InputError
from shiftproof.core.subject import examined
from shiftproof.core.trust import in_range


@dataclass(frozen=True, eq=False, kw_only=True)
class AttackReport:
    """What the attacks found. Each accuracy is an upper bound on the true robustness."""

    #: For "clean" and each attack: the share of examples that are right and survive.
    accuracy: dict[str, float]
    #: The same, as a bool for each example.
    robust: dict[str, Tensor]
    #: Like the images: the fooling input where one was found, else the original.
    adversarial: Tensor
    #: The trust checks that fired, each as "code: what it means".
    warnings: list[str]
    #: For each attack: its `suite`, whether that is a `variant`, and its `chunk_size`.
    details: dict[str, dict[str, object]]


@dataclass(frozen=True, eq=False, kw_only=True)
class CertificateReport:
    """Certificates of the smoothed classifier, each wrong with probability at most alpha."""

    #: Each example's certified radius; below 0 where its label is not certified.
    radius: Tensor
    #: For each radius asked for: the share of examples certified at least that far.
    accuracy: dict[float, float]
    #: The noisy inputs spent on each example.
    samples: Tensor
    #: Whether the smoothed classifier gave no answer, as opposed to a wrong one.
    #: None under `sequential`, which may stop before it can tell.
    abstained: Tensor | None
    #: The trust checks that fired, each as "code: what it means".
    warnings: list[str]


def evaluate(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    epsilon: float | str,
    attacks: Iterable[str] = DEFAULT_ATTACKS,
    norm: str = "linf",
    seed: int = 0,
) -> AttackReport:
    """Attack `model`, which maps images in [0, 1] to logits, on the device where it is.

    `pgd` includes FGSM, and `fast` and `autoattack` each include `pgd`, whichever are listed.
    Raises `ValueError` for an argument that cannot be used.
    """
    norm = match("norm", norm, NORMS)
    with _argument("epsilon"):
        radius = check_epsilon(epsilon, norm)
    with _argument("seed"):
        seed = numbers.seed(seed)
    names = in_order([attacks] if isinstance(attacks, str) else attacks)
    with torch.inference_mode(False):
        pixels, labels = _checked(model, images, labels)
        adversarial = torch.as_tensor(images).detach().clone()
        if torch.finfo(adversarial.dtype).bits < 32:  # rounding would undo a break
            adversarial = adversarial.float()
        outcome = attack_examples(
            model,
            pixels,
            labels,
            AttackSettings(names, radius, norm),
            seed,
            adversarial=adversarial,
        )
    return AttackReport(
        accuracy={name: _share(robust) for name, robust in outcome.robust.items()},
        robust=outcome.robust,
        adversarial=adversarial,
        warnings=outcome.warnings,
        details=outcome.details,
    )


def certify(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    sigma: float | str,
    smoothing: str = "pixel",
    radii: Iterable[float] | float | None = None,
    samples: int = smoothings.DEFAULT_SAMPLES,
    alpha: float = smoothings.DEFAULT_ALPHA,
    method: str = smoothings.DEFAULT_METHOD,
    seed: int = 0,
) -> CertificateReport:
    """Certify the smoothed version of `model`, on the device where it is.

    `sequential` stops sampling an image once its answer at these radii is settled, so its radius
    may be smaller than `fixed` would find. Raises `ValueError` for an argument that cannot be
    used, such as a radius beyond the samples' reach.
    """
    entry = smoothings.SMOOTHINGS[smoothing]
    method = match("method", method, smoothings.METHODS)
    with _argument("sigma"):
        level = entry.check_sigma(sigma)
    with _argument("samples"):
        samples = smoothings.check_samples(samples)
    with _argument("alpha"):
        alpha = smoothings.check_alpha(alpha)
    with _argument("seed"):
        seed = numbers.seed(seed)
    listed = [radii] if isinstance(radii, int | float) else radii
    reported = entry.radii(listed, level, samples, alpha)
    settings = CertificateSettings(level, entry.name, samples, alpha, reported, method)
    outcome = certify_examples(model, *_checked(model, images, labels), settings, seed)
    return CertificateReport(
        radius=outcome.radius,
        accuracy={radius: _share(outcome.radius >= radius) for radius in reported},
        samples=outcome.samples,
        abstained=outcome.prediction == ABSTAIN if method == smoothings.FIXED else None,
        warnings=outcome.warnings,
    )


@contextmanager
def _argument(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _checked(model: object, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    images, labels = torch.as_tensor(images).detach(), torch.as_tensor(labels).detach()
    if images.ndim < 2 or images.numel() == 0:
        raise InputError(f"images must be one or more, as N×C×H×W, not {tuple(images.shape)}.")
    if not images.is_floating_point():
        raise InputError(f"images must be floats in [0, 1], not {images.dtype}. Divide by 255.")
    in_range(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point() or labels.min() < 0:
        raise InputError(
            f"labels must be {len(images)} class numbers from 0 up, one for each image, not "
            f"{labels.dtype} shaped {tuple(labels.shape)}."
        )
    with examined(model, seed=0) as subject, torch.no_grad():
        classes = subject(images[:1].to(subject.device)).shape[1]
    if int(labels.max()) >= classes:
        raise InputError(
            f"The labels go up to {int(labels.max())}, but the model has {classes} classes. "
            f"Number them from 0 to {classes - 1}."
        )
    return images.float(), labels.long().cpu()


def _share(flags: Tensor) -> float:
    return int(flags.sum()) / len(flags)
