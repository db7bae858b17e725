"""The first layer of a pretrained network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """A layer, not a transform, so that ε and σ stay in pixel units."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], channels: int) -> None:
        super().__init__()
        constants = torch.tensor([mean, std], dtype=torch.float32).view(2, -1, 1, 1)
        if channels != len(mean):
            constants = constants.mean(dim=1, keepdim=True)
        self.mean = nn.Buffer(constants[0].clone())
        self.std = nn.Buffer(constants[1].clone())

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
