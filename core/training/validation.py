"""The score on which a checkpoint is chosen."""

from functools import partial

import torch
from torch import Tensor, nn

from shiftproof.core.attacks.pgd import ascend
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.certification.noise import Noise, draw_or_none
from shiftproof.core.chunks import Chunker
from shiftproof.core.datasets.base import Split
from shiftproof.core.hashing import derive_seed
from shiftproof.core.progress import Progress
from shiftproof.core.subject import Subject, examined, is_right

ATTACK_STEPS = 10


def validate(
    network: nn.Module,
    split: Split,
    threat: Threat | None,
    noise: Noise | None,
    seed: int,
    progress: Progress,
) -> float:
    """Accuracy under the noise and under PGD-10, where given. Every call meets the same draws."""

    def count_right(subject: Subject, positions: Tensor) -> int:
        images = split[positions].to(subject.device)
        labels = split.labels[positions].to(subject.device)
        noisy = draw_or_none(noise, images)
        logits = subject(noisy(images))
        right = is_right(logits, labels)
        if threat is not None:
            known = labels.clamp(max=logits.shape[1] - 1)  # the target may have further classes
            attacked = ascend(lambda x: subject(noisy(x)), images, known, threat, ATTACK_STEPS)
            right &= is_right(subject(noisy(attacked)), labels)
        progress((int(positions[-1]) + 1) / len(split))
        return int(right.sum())

    with examined(network, derive_seed("validate", seed, split.domain.name)) as subject:
        chunker = Chunker.fitting(split, subject.device)
        return sum(chunker.map(partial(count_right, subject), torch.arange(len(split)))) / len(
            split
        )
