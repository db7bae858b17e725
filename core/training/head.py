"""Fit a new head to a pretrained network's frozen features, before the rest is trained."""

from collections.abc import Sequence
from functools import partial
from math import ceil

import torch
from torch.nn.functional import cross_entropy

from shiftproof.core.chunks import Chunker
from shiftproof.core.datasets.base import Split
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.progress import Progress
from shiftproof.core.speed.conv_fusion import frozen_weights

MOST_IMAGES = 2000
# Of the weights' squared norm, against the sum of the losses, on standardised features.
_PENALTY = 5.0
_ITERATIONS = 100


def fit_head(
    network: Classifier, training: Sequence[Split], *, balanced: bool, progress: Progress
) -> None:
    """Set the head by logistic regression. A random one would wreck the features as it learnt."""
    device, head = network.head.weight.device, network.head
    splits = [each.sample(ceil(MOST_IMAGES / len(training))) for each in training]
    labels, parts = torch.cat([each.labels for each in splits]).to(device), []

    def features_of(split: Split, chunk: torch.Tensor) -> torch.Tensor:
        return network.features(split[chunk].to(device))

    with frozen_weights(network), torch.no_grad():
        for split in splits:
            chunker = Chunker.fitting(split, device)
            for part in chunker.map(partial(features_of, split), torch.arange(len(split))):
                parts.append(part)
                progress(sum(map(len, parts)) / len(labels))
    features = torch.cat(parts)
    mean, scale = features.mean(dim=0), features.var(dim=0, correction=0).mean().sqrt() + 1e-12
    features = (features - mean) / scale
    weight, bias = (torch.zeros_like(each, requires_grad=True) for each in (head.weight, head.bias))
    shares = 1 / labels.bincount(minlength=len(bias)).clamp_min(1) if balanced else None
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def objective() -> torch.Tensor:
        optimiser.zero_grad()
        loss = cross_entropy(features @ weight.T + bias, labels, shares)
        (total := loss + _PENALTY * weight.square().sum() / len(labels)).backward()
        return total

    optimiser.step(objective)
    with torch.no_grad():
        head.weight.copy_(weight / scale)
        head.bias.copy_(bias - head.weight @ mean)
