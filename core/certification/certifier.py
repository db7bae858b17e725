"""Certify each example of a set, on the smoothed classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from shiftproof.core import sanity_checks
from shiftproof.core.catalogue.configs import CertificateSettings
from shiftproof.core.catalogue.smoothings import FIXED, SELECTION_SAMPLES, SMOOTHINGS
from shiftproof.core.certification.fixed import Verdict, certify_fixed
from shiftproof.core.certification.noise import make_noise
from shiftproof.core.certification.sequential import Sequential
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.chunks import Images
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import frozen_model, require_finite, seeded
from shiftproof.core.progress import Progress, no_progress

UNCERTIFIED = -1.0
_DRAWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class CertificateOutcome:
    # In float64, since rounding to less could round a certificate up.
    radius: Tensor
    prediction: Tensor
    samples: Tensor
    warnings: list[str]
    clean: sanity_checks.CleanPass


def certify_examples(
    model: nn.Module,
    images: Images,
    labels: Tensor,
    settings: CertificateSettings,
    seed: int,
    progress: Progress = no_progress,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
) -> CertificateOutcome:
    noise = make_noise(settings.smoothing, settings.sigma)
    reach = SMOOTHINGS[settings.smoothing].reach
    method = _method(settings)
    with frozen_model(model, derive_seed("certify", seed)) as subject, torch.no_grad():
        chunker = subject.fit_chunks(images)
        subject.on_pass = lambda _: progress(0.0)
        look = sanity_checks.clean_pass(subject, images, labels)
        # The other checks concern attacks. A certificate rests on votes, whatever casts them.
        subject.warnings.clear()
        subject.on_pass = lambda _: None
        verdicts = [Verdict(*each) for each in (checkpointer.recall() or {}).get("verdicts", ())]
        drawn = 0

        def vote(image: Tensor, chunk: Tensor) -> Tensor:
            nonlocal drawn
            copies = image.expand(len(chunk), *image.shape[1:])
            logits = require_finite(subject(noise.draw(copies)(copies)))
            drawn += len(chunk)
            progress((len(verdicts) + drawn / (SELECTION_SAMPLES + settings.samples)) / len(images))
            return logits.argmax(dim=1).bincount(minlength=look.classes).cpu()

        def votes(image: Tensor, count: int) -> Tensor:
            tally = torch.zeros(look.classes, dtype=torch.int64)
            for start in range(0, count, _DRAWS_AT_ONCE):
                draws = torch.arange(min(_DRAWS_AT_ONCE, count - start))
                tally += sum(chunker.map(partial(vote, image), draws))
            return tally

        for position, label in list(enumerate(labels.tolist()))[len(verdicts) :]:
            image, drawn = images[torch.tensor([position])].to(subject.device), 0
            with seeded(derive_seed("certify", seed, position), subject.device):
                verdicts.append(method(partial(votes, image), label))
            checkpointer.reached(lambda: {"verdicts": verdicts})
        progress(1.0)

    prediction = torch.tensor([verdict.prediction for verdict in verdicts])
    radii = [
        settings.sigma * reach(verdict.bound) if verdict.prediction == label else UNCERTIFIED
        for verdict, label in zip(verdicts, labels.tolist(), strict=True)
    ]
    plurality = torch.tensor([verdict.plurality for verdict in verdicts])
    sanity_checks.check_collapse(subject, plurality, labels)
    sanity_checks.check_noise_tolerance(subject, look.right, plurality == labels)
    return CertificateOutcome(
        torch.tensor(radii, dtype=torch.float64),
        prediction,
        torch.tensor([verdict.samples for verdict in verdicts]),
        subject.warnings,
        look,
    )


def _method(settings: CertificateSettings) -> Callable[[Callable[[int], Tensor], int], Verdict]:
    if settings.method == FIXED:
        return lambda votes, _: certify_fixed(votes, settings.samples, settings.alpha)
    return Sequential(settings)
