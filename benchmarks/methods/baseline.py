"""Training as the published code does it, in plain PyTorch.

It is eager, and float32 at torch's defaults, which let a GPU convolve in TF32. Loader processes
decode and augment the files with Pillow at every use, the attack takes input gradients only, and
each checkpoint scores both splits of every domain.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, RandomSampler, TensorDataset
from torchvision import transforms

from shiftproof.core.analysis.selection import Checkpoint
from shiftproof.core.catalogue.configs import TrainingConfig
from shiftproof.core.checkpointing import NO_CHECKPOINTS, Checkpointer
from shiftproof.core.datasets.base import Split
from shiftproof.core.datasets.folders import FileDomain
from shiftproof.core.hashing import derive_seed
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.training.loop import checkpoint_steps
from shiftproof.core.training.step import initial_network

_ATTACK_STEPS, _SCORING_BATCH, _MOST_LOADERS = 10, 64, 8

# Each domain's 80 % and 20 %.
Splits = Mapping[str, tuple[Split, Split]]


@dataclass
class _Files(Dataset[tuple[Tensor, Tensor]]):
    paths: list[str]
    labels: Tensor
    transform: Callable[[Image.Image], Tensor]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> tuple[Tensor, Tensor]:
        with Image.open(self.paths[at]) as image:
            return self.transform(image.convert("RGB")), self.labels[at]


def train(
    recipe: TrainingConfig,
    splits: Splits,
    classes: int,
    device: torch.device,
    checkpointer: Checkpointer = NO_CHECKPOINTS,
    *,
    scoring: bool = True,
) -> tuple[Classifier, list[Checkpoint]]:
    """Train `erm` or `at` as the published code does, keeping only the last weights."""
    torch.manual_seed(seed := derive_seed("baseline", recipe.seed, recipe.draw))
    network = initial_network(recipe, classes, seed).to(device)
    rate, decay = recipe.hparams["lr"], recipe.hparams["weight_decay"]
    optimiser = torch.optim.Adam(network.parameters(), lr=rate, weight_decay=decay)
    sources = [name for name in splits if name != recipe.held_out]
    streams = [_stream(splits[name][0], recipe, len(sources)) for name in sources]
    scored = {name: [_loader(split, recipe) for split in both] for name, both in splits.items()}
    curve, checkpoints = [], set(checkpoint_steps(recipe) if scoring else ())

    def shown(images: Tensor, labels: Tensor, steps: float) -> Tensor:
        if recipe.sigma:
            images = images + recipe.sigma * torch.randn_like(images)
        if not recipe.epsilon:
            return images
        share = recipe.hparams["attack_step_size"]
        return _pgd(network.eval(), images, labels, recipe.epsilon, int(steps), share)

    def accuracy(loader: DataLoader[Any]) -> float:
        right = total = 0
        for batch in loader:
            images, labels = (part.to(device) for part in batch)
            images = shown(images, labels, _ATTACK_STEPS)
            with torch.no_grad():
                right += int((network.eval()(images).argmax(dim=1) == labels).sum())
            total += len(labels)
        return right / total

    losses = []
    for step, batches in enumerate(zip(*streams, strict=True)):
        images, labels = (torch.cat(parts).to(device) for parts in zip(*batches, strict=True))
        images = shown(images, labels, recipe.hparams.get("attack_steps", 0))
        loss = cross_entropy(network.train()(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        checkpointer.reached(dict)
        if step in checkpoints:
            scores = {name: list(map(accuracy, loaders)) for name, loaders in scored.items()}
            validation = {name: scores[name][1] for name in sources}
            curve.append(Checkpoint(step, fmean(losses), validation))
            losses.clear()
            checkpointer.reached(dict, milestone=True)
    return network.eval(), curve


def _pgd(
    network: nn.Module, images: Tensor, labels: Tensor, epsilon: float, steps: int, share: float
) -> Tensor:
    current = (images + torch.empty_like(images).uniform_(-epsilon, epsilon)).clamp(0, 1)
    for _ in range(steps):
        loss = cross_entropy(network(current.requires_grad_()), labels)
        moved = current.detach() + share * epsilon * torch.autograd.grad(loss, current)[0].sign()
        current = (images + (moved - images).clamp(-epsilon, epsilon)).clamp(0, 1)
    return current


def _stream(split: Split, recipe: TrainingConfig, sharing: int) -> Iterator[list[Tensor]]:
    augmented = [
        transforms.RandomResizedCrop(recipe.image_size, scale=(0.7, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
        transforms.RandomGrayscale(),
    ]
    draws = RandomSampler(range(len(split)), True, recipe.steps * recipe.batch_size)
    examples, workers = _examples(split, augmented), _workers(split, sharing)
    return iter(DataLoader(examples, recipe.batch_size, sampler=draws, num_workers=workers))


def _loader(split: Split, recipe: TrainingConfig) -> DataLoader[Any]:
    examples = _examples(split, [transforms.Resize((recipe.image_size,) * 2)])
    # A process that has one batch to read takes longer to start than it saves.
    workers = min(_workers(split, 1), len(split) // _SCORING_BATCH)
    return DataLoader(examples, _SCORING_BATCH, num_workers=workers, persistent_workers=workers > 0)


def _examples(split: Split, steps: list[Any]) -> Dataset[Any]:
    if not isinstance(split.domain, FileDomain):
        return TensorDataset(split[torch.arange(len(split))], split.labels)
    paths = list(map(split.domain.path_of, split.indices.tolist()))
    return _Files(paths, split.labels, transforms.Compose([*steps, transforms.ToTensor()]))


def _workers(split: Split, sharing: int) -> int:
    """Return a number of loader processes. The published eight would crowd a small machine."""
    cores = os.cpu_count() or 1
    # A GPU would wait even for digits that are held in memory. A CPU would only lose cores.
    helpful = split.domain.decodes_files or torch.cuda.is_available()
    return min(_MOST_LOADERS, max(1, cores // sharing)) if helpful else 0
