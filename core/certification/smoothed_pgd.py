"""Attack the smoothed classifier (SmoothAdv; Salman et al. 2019), and confirm each break."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from shiftproof.core import sanity_checks
from shiftproof.core.analysis.intervals import lower_bound
from shiftproof.core.attacks.gradient import log_odds, logits_and_gradient
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.configs import CertificateSettings
from shiftproof.core.catalogue.smoothings import SELECTION_SAMPLES
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.chunks import Images
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import ModelWrapper, frozen_model, require_finite, seeded
from shiftproof.core.progress import Progress, no_progress

STEPS, COPIES = 20, 32
_FIRST_LOOK, _GROWTH = 64, 4
# Sampling stops once the label leads at this level. Giving up never claims a break.
_GIVING_UP = 0.01


def break_radii(
    model: nn.Module,
    images: Images,
    labels: Tensor,
    certified: Tensor,
    settings: CertificateSettings,
    seed: int,
    progress: Progress = no_progress,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> tuple[Tensor, list[str]]:
    """Return the least of the radii at which each image is broken, or infinity, and warnings.

    No image is attacked within its `certified` radius. Each break is false with probability at
    most α.
    """
    radii = sorted(settings.radii)
    looks = _looks(settings.samples)
    with frozen_model(model, derive_seed("smoothed_pgd", seed)) as subject:
        subject.fit_chunks(images)
        subject.on_pass = lambda _: progress(len(broken) / len(images))
        broken: list[float] = (checkpointer.recall() or {}).get("broken", [])
        look = sanity_checks.clean_pass(subject, images, labels)
        known = labels < look.classes
        sanity_checks.check_gradients(subject, images, labels, known.nonzero()[:, 0])
        smoothed = _Smoothed(subject, settings.sigma)
        for position in range(len(broken), len(images)):
            at = torch.tensor([position])
            image, label = images[at].to(subject.device), labels[at].to(subject.device)
            open_ = [radius for radius in radii if radius > certified[position]]
            alpha = settings.alpha / (len(looks) * max(1, len(open_)))
            with seeded(derive_seed("smoothed_pgd", seed, position), subject.device):
                falls = (
                    radius
                    for radius in open_
                    if not known[position]
                    or smoothed.is_wrong(smoothed.attack(image, label, radius), label, looks, alpha)
                )
                broken.append(next(falls, torch.inf))
            checkpointer.reached(lambda: {"broken": broken})
        progress(1.0)
    return torch.tensor(broken, dtype=torch.float64), subject.warnings


def _looks(samples: int) -> list[int]:
    """Return the numbers of draws after which the votes are tested."""
    looks = [samples]
    while looks[0] // _GROWTH >= _FIRST_LOOK:
        looks.insert(0, looks[0] // _GROWTH)
    return looks


@dataclass(frozen=True)
class _Smoothed:
    subject: ModelWrapper
    sigma: float

    def attack(self, image: Tensor, label: Tensor, radius: float) -> Tensor:
        """Lower the label's mean probability over one set of noisy copies, by ℓ2 PGD."""
        threat, current, labels = Threat(radius, "l2"), image, label.expand(COPIES)
        noise = self._noise(image, COPIES)
        for _ in range(STEPS if radius else 0):
            logits, gradients = self.subject.chunker.apply(
                partial(logits_and_gradient, self.subject), current + noise, labels
            )
            # The chain rule gives each copy the weight p(1 − p), which underflows unless in logs.
            odds = log_odds(logits, labels)
            weights = (logsigmoid(odds) + logsigmoid(-odds)).softmax(dim=0)
            gradient = torch.tensordot(weights.to(gradients), gradients.nan_to_num(), 1)[None]
            current = threat.project(current + threat.step(gradient, 2 / STEPS), image)
        return current

    def is_wrong(self, image: Tensor, label: Tensor, looks: Sequence[int], alpha: float) -> bool:
        """Return whether one rival, chosen beforehand, gets more votes on fresh draws."""
        own = int(label)
        guide = self._votes(image, SELECTION_SAMPLES)
        guide[own] = -1
        rival, tally, drawn = int(guide.argmax()), torch.zeros_like(guide), 0
        for look in looks:
            tally, drawn = tally + self._votes(image, look - drawn), look
            against, both = int(tally[rival]), int(tally[rival] + tally[own])
            if lower_bound(against, both, alpha) > 0.5:
                return True
            if lower_bound(both - against, both, _GIVING_UP) > 0.5:
                break
        return False

    @torch.no_grad()
    def _votes(self, image: Tensor, count: int) -> Tensor:
        def vote(chunk: Tensor) -> Tensor:
            logits = require_finite(self.subject(image + self._noise(image, len(chunk))))
            return logits.argmax(dim=1).bincount(minlength=logits.shape[1]).cpu()

        return torch.stack(list(self.subject.chunker.map(vote, torch.arange(count)))).sum(dim=0)

    def _noise(self, image: Tensor, count: int) -> Tensor:
        return self.sigma * torch.randn(count, *image.shape[1:], device=image.device)
