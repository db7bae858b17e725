"""Gaussian noise on every pixel."""

import torch
from torch import Tensor

from shiftproof.core.certification.noise import Noise, Perturb


class PixelNoise(Noise):
    def draw(self, images: Tensor) -> Perturb:
        noise = torch.randn(images.shape, dtype=images.dtype, device=images.device)
        # Not clipped to [0, 1], as in the published procedure.
        return lambda batch: batch.add(noise, alpha=self.sigma)
