"""Noise on the parameter of one warp, as in Alfarra et al.'s DeformRS."""

import math
from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from shiftproof.core.certification.noise import Noise, Perturb
from shiftproof.core.errors import InputError


class Deformation(Noise):
    """The output at q is the input at T(q). Both axes run from −1 to 1, and outside is black."""

    @abstractmethod
    def parameters(self, count: int, device: torch.device) -> Tensor:
        """Draw one deformation for each image. Zero stands for no change."""

    @abstractmethod
    def matrices(self, parameters: Tensor, aspect: float) -> Tensor:
        """Return T for each image, as N×2×3. `aspect` is the height over the width."""

    def draw(self, images: Tensor) -> Perturb:
        if images.ndim != 4:
            raise InputError(
                f"A deformation needs images shaped N×C×H×W, not {tuple(images.shape)}. "
                "Add the missing axes, or use pixel smoothing."
            )
        parameters = self.parameters(len(images), images.device)
        matrices = self.matrices(parameters, images.shape[2] / images.shape[3]).to(images.dtype)
        # Pixel centres on both sides, so that the zero warp is the identity. DeformRS's is not.
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        return lambda batch: grid_sample(batch, grid, "bilinear", "zeros", align_corners=False)


class Rotation(Deformation):
    def parameters(self, count: int, device: torch.device) -> Tensor:
        return _uniform(count, self.sigma * math.pi, device)

    def matrices(self, parameters: Tensor, aspect: float) -> Tensor:
        cos, sin, zero = parameters.cos(), parameters.sin(), torch.zeros_like(parameters)
        # On an oblong, the axes' units differ, and the plain matrix would shear.
        return torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], dim=1).view(
            -1, 2, 3
        )


class Scaling(Deformation):
    def parameters(self, count: int, device: torch.device) -> Tensor:
        return _uniform(count, self.sigma, device)

    def matrices(self, parameters: Tensor, aspect: float) -> Tensor:
        return (1 + parameters.view(-1, 1, 1)) * torch.eye(2, 3, device=parameters.device)


class Translation(Deformation):
    def parameters(self, count: int, device: torch.device) -> Tensor:
        return self.sigma * torch.randn(count, 2, device=device)

    def matrices(self, parameters: Tensor, aspect: float) -> Tensor:
        identity = torch.eye(2, device=parameters.device).expand(len(parameters), 2, 2)
        return torch.cat([identity, parameters[:, :, None]], dim=2)


def _uniform(count: int, half_width: float, device: torch.device) -> Tensor:
    return half_width * (2 * torch.rand(count, device=device) - 1)
