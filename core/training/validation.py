"""The score on which a checkpoint is chosen."""

from statistics import fmean

import torch
from torch import Tensor, nn

from shiftproof.core.attacks.batched_pgd import Pool, Schedule
from shiftproof.core.attacks.pgd import STEP_SHARE, ascend
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.attacks import VALIDATION_ATTACK_STEPS
from shiftproof.core.certification.noise import Noise, draw_or_none
from shiftproof.core.datasets.base import Split
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import ModelWrapper, frozen_model, is_right
from shiftproof.core.progress import Progress
from shiftproof.core.speed.conv_fusion import frozen_weights
from shiftproof.core.training.read_ahead import reading_ahead


def validate(
    network: nn.Module,
    split: Split,
    threat: Threat | None,
    noise: Noise | None,
    seed: int,
    progress: Progress,
    balanced: bool = False,
) -> float:
    """Return accuracy, or its mean over classes, under any noise and PGD-10.

    Every call meets the same noise.
    """

    def judge(positions: Tensor) -> Tensor:
        images = read(positions)
        labels = split.labels[positions].to(subject.device)
        noisy = draw_or_none(noise, images)
        logits = subject(noisy(images))
        right = is_right(logits, labels)
        if threat is not None and noise is None:
            right[right.clone()] = _survivors(subject, images[right], labels[right], threat)
        elif threat is not None:  # a draw of noise fits only the whole chunk, so none can leave
            known = labels.clamp(max=logits.shape[1] - 1)  # the target may have further classes
            attacked = ascend(
                lambda x: subject(noisy(x)), images, known, threat, VALIDATION_ATTACK_STEPS
            )
            right &= is_right(subject(noisy(attacked)), labels)
        progress((int(positions[-1]) + 1) / len(split))
        return right.cpu()

    stream = derive_seed("validate", seed, split.domain.name)
    with frozen_weights(network), frozen_model(network, stream) as subject:
        subject.fit_chunks(split)
        with reading_ahead(split, subject.device) as read:
            right = torch.cat([*subject.chunker.map(judge, torch.arange(len(split)))])
    groups = [right[split.labels == label] for label in split.labels.unique()]
    return fmean(int(each.sum()) / len(each) for each in (groups if balanced else [right]))


def _survivors(subject: ModelWrapper, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """Attack the batch, dropping each example as soon as it is fooled."""
    pool = Pool(subject, images, labels, threat)
    everyone = torch.arange(len(images), device=images.device)
    pool.climb(everyone, None, Schedule(VALIDATION_ATTACK_STEPS, STEP_SHARE, STEP_SHARE))
    standing = ~pool.fallen
    if standing.any():
        standing[standing.clone()] = subject.right(pool.found[standing], labels[standing])
    return standing
