"""Read images, and a network's features of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import torch
from torch import Tensor, nn

from shiftproof.core.chunks import Chunker, Images
from shiftproof.core.datasets.base import Dataset, Split
from shiftproof.core.distances.frechet import Moments
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import frozen_model
from shiftproof.core.progress import Progress

# Inception enlarges a digit a hundredfold, so the images' own size says little about a chunk's.
_CPU_CHUNK, _GPU_CHUNK = 8, 256
# Adding to a scatter matrix costs much the same for few features as for this many.
_FEATURES_PER_UPDATE = 512
# A covariance then takes 128 MiB, and a worker holds one for each domain.
MAX_WIDTH = 4096


class Channels(nn.Module):
    """A layer that gives three channels: grey is repeated, and two get an empty third."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] == 1:
            return images.expand(-1, self.count, -1, -1)
        return nn.functional.pad(images, (0, 0, 0, 0, 0, self.count - images.shape[1]))


@dataclass(frozen=True)
class Pool:
    """Examples of one or more domains. Indexing it reads images."""

    splits: Sequence[Split]
    # Positions in the splits, laid end to end.
    order: Tensor

    @classmethod
    def shuffled(cls, splits: Sequence[Split], seed: int) -> "Pool":
        generator = torch.Generator().manual_seed(seed)
        return cls(splits, torch.randperm(sum(map(len, splits)), generator=generator))

    @property
    def labels(self) -> Tensor:
        return torch.cat([split.labels for split in self.splits])[self.order]

    def part(self, start: int, count: int) -> "Pool":
        return Pool(self.splits, self.order[start : start + count])

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, positions: Tensor) -> Tensor:
        wanted, images, places = self.order[positions], [], []
        for split in self.splits:
            if len(own := ((wanted >= 0) & (wanted < len(split))).nonzero()[:, 0]):
                images.append(split[wanted[own]])
                places.append(own)
            wanted = wanted - len(split)
        return torch.cat(images)[torch.cat(places).argsort()]


def sample(dataset: Dataset, name: str, limit: int | None) -> Split:
    """Return a seeded sample of the whole domain, the same whichever domain is held out."""
    domain = dataset.domain(name)
    generator = torch.Generator().manual_seed(derive_seed(dataset.seed, "distances", name))
    return Split(domain, torch.randperm(len(domain.labels), generator=generator)[:limit])


def features_of(network: nn.Module, images: Images, positions: Tensor, tick: Progress) -> Tensor:
    """Return a row of features for each position, on the network's device."""
    parts: list[Tensor] = []
    with frozen_model(network, seed=0) as subject, torch.no_grad():
        chunker = Chunker(_GPU_CHUNK if subject.device.type == "cuda" else _CPU_CHUNK)
        for part in chunker.map(lambda at: network(images[at].to(subject.device)), positions):
            parts.append(_checked(part))
            tick(sum(map(len, parts)) / len(positions))
    return torch.cat(parts)


def moments_of(network: nn.Module, images: Images, progress: Progress) -> Moments:
    """Accumulate the features' moments, holding no more than a few hundred at once."""

    def parts() -> Iterator[Moments]:
        for at in torch.arange(len(images)).split(_FEATURES_PER_UPDATE):
            first, count = int(at[0]), len(at)

            def tick(share: float, first: int = first, count: int = count) -> None:
                progress((first + share * count) / len(images))

            yield Moments.of(features_of(network, images, at, tick))

    return reduce(add, parts())


def _checked(features: Tensor) -> Tensor:
    if features.shape[1] > MAX_WIDTH or not features.isfinite().all():
        raise ShiftproofError(
            f"The feature network must give at most {MAX_WIDTH:,} finite numbers for an image, and "
            f"its {features.shape[1]:,} are not that. Set distances.features to another."
        )
    return features
