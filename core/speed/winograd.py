"""3×3 convolution in as little as a fifth of the multiplications, by Winograd's method.

torch's CPU convolution already runs near the processor's peak, so only less arithmetic is faster.
A tile of outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, and summing that over channels is a matrix product.
"""

from functools import cache
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.grad import conv2d_input, conv2d_weight

# Where the polynomials are evaluated, beside infinity. These keep the rounding error low.
_POINTS = (0, 1, -1, 0.5, -2, -0.5, 2, -0.25)
_TILES = (4, 5, 6, 7)
# Tiles at a time: enough for an efficient product, and few enough to stay in the cache.
_ROWS = 128
# Below these, the transforms cost more than they save.
_MIN_CHANNELS, _MIN_ROWS, _MIN_SAVING = 64, 48, 3.5


def tile_for(images: Tensor, weight: Tensor) -> int | None:
    """Return the best side for a tile, or None where the direct method is as fast."""
    count, _, height, width = images.shape

    def tiles(side: int) -> int:
        return ceil(height / side) * ceil(width / side)

    side = min(_TILES, key=lambda side: tiles(side) * (side + 2) ** 2)
    saving = 9 * height * width / (tiles(side) * (side + 2) ** 2)
    wide, many = min(weight.shape[:2]) >= _MIN_CHANNELS, count * tiles(side) >= _MIN_ROWS
    return side if wide and many and saving >= _MIN_SAVING else None


class _Transforms(NamedTuple):
    outputs: Tensor
    kernels: Tensor
    inputs: Tensor


@cache
@torch.inference_mode(False)
def _transforms(side: int, dtype: torch.dtype) -> _Transforms:
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    exact = evaluation(side).T, evaluation(3).kron(evaluation(3)), evaluation(side + 2).inverse().T
    return _Transforms(*(matrix.to(dtype).contiguous() for matrix in exact))


def spread(weight: Tensor, side: int) -> Tensor:
    """The kernels as `convolve` multiplies by them: points × input channels × output channels."""
    outputs, inputs = weight.shape[:2]
    kernels = weight.detach().permute(2, 3, 0, 1).reshape(9, -1)
    return (_transforms(side, weight.dtype).kernels @ kernels).view(-1, outputs, inputs).mT


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None, kernels: Tensor) -> Tensor:
    """Compute `conv2d` with padding 1. `kernels` is the weight's `spread`."""
    result: Tensor = _Convolution.apply(images, weight, bias, kernels)
    return result


class _Tiling:
    """Takes a few images, channels last, to points × tiles × channels and back."""

    def __init__(self, like: Tensor, kernels: Tensor) -> None:
        self.side = side = round(len(kernels) ** 0.5) - 2
        self.height, self.width = like.shape[2:]
        self.down, self.across = ceil(self.height / side), ceil(self.width / side)
        self.below, self.right = self.down * side - self.height, self.across * side - self.width
        self.transforms = _transforms(side, like.dtype)

    def chunks(self, images: Tensor) -> tuple[Tensor, ...]:
        return torch.split(images.permute(0, 2, 3, 1), max(1, _ROWS // (self.down * self.across)))

    def from_inputs(self, images: Tensor) -> Tensor:
        padded, side = pad(images, (0, 0, 1, self.right + 1, 1, self.below + 1)), self.side
        patches = padded.unfold(1, side + 2, side).unfold(2, side + 2, side)
        points = _both_ways(self.transforms.inputs, patches.permute(4, 5, 0, 1, 2, 3))
        return points.view((side + 2) ** 2, -1, images.shape[3])

    def from_outputs(self, images: Tensor) -> Tensor:
        padded = pad(images, (0, 0, 0, self.right, 0, self.below)) if self._ragged else images
        points = _both_ways(self.transforms.outputs.T, self._tiles(padded))
        return points.view((self.side + 2) ** 2, -1, images.shape[3])

    def to_outputs(self, points: Tensor, images: Tensor, bias: Tensor | None) -> None:
        count, height, width, channels = images.shape
        shape = (count, height + self.below, width + self.right, channels)
        whole = images.new_empty(shape) if self._ragged else images
        tiles = self._tiles(whole)
        values = _both_ways(self.transforms.outputs, points).view(tiles.shape)
        torch.add(values, 0 if bias is None else bias, out=tiles)
        if self._ragged:
            images.copy_(whole[:, :height, :width])

    def to_inputs(self, points: Tensor, images: Tensor) -> None:
        """Write the input gradients, adding them up where patches overlap by two pixels."""
        (count, height, width, channels), side = images.shape, self.side
        shape = (side + 2, side + 2, count, self.down, self.across, channels)
        patches = _both_ways(self.transforms.inputs.T, points).view(shape)
        whole = images.new_zeros(count, self.down * side + 2, self.across * side + 2, channels)
        places = whole.unfold(1, side + 2, side).unfold(2, side + 2, side).permute(4, 5, 0, 1, 2, 3)
        for rows in (slice(side), slice(side, None)):
            for columns in (slice(side), slice(side, None)):
                places[rows, columns].add_(patches[rows, columns])
        images.copy_(whole[:, 1 : height + 1, 1 : width + 1])

    @property
    def _ragged(self) -> bool:
        return bool(self.below or self.right)

    def _tiles(self, images: Tensor) -> Tensor:
        tiled = torch.unflatten(torch.unflatten(images, 2, (-1, self.side)), 1, (-1, self.side))
        return tiled.permute(2, 4, 0, 1, 3, 5)


def _both_ways(matrix: Tensor, squares: Tensor) -> Tensor:
    """Return M X Mᵀ, where the rows and columns of every X lead the tensor."""
    rows, columns = matrix.shape
    half = matrix @ squares.contiguous().view(columns, -1)
    return torch.bmm(matrix.expand(rows, rows, columns), half.view(rows, columns, -1))


def _blank(like: Tensor, channels: int) -> Tensor:
    shape = (len(like), channels, *like.shape[2:])
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, kernels: Tensor
    ) -> Tensor:
        ctx.save_for_backward(images if weight.requires_grad else None, weight, kernels)
        tiling, outputs = _Tiling(images, kernels), _blank(images, len(weight))
        for given, wanted in zip(tiling.chunks(images), tiling.chunks(outputs), strict=True):
            tiling.to_outputs(tiling.from_inputs(given).bmm(kernels), wanted, bias)
        return outputs

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, kernels = ctx.saved_tensors
        by_images, by_weight, by_bias, _ = ctx.needs_input_grad
        of_bias = slopes.sum(dim=(0, 2, 3)) if by_bias else None
        of_images = _blank(slopes, weight.shape[1])
        if torch.is_grad_enabled():  # a second derivative is wanted, and torch's own have one
            of_images = conv2d_input(of_images.shape, weight, slopes, padding=1)
            direct = conv2d_weight(images, weight.shape, slopes, padding=1) if by_weight else None
            return of_images, direct, of_bias, None

        tiling = _Tiling(slopes, kernels)
        of_kernels = torch.empty_like(kernels.mT) if by_weight else None
        for number, chunk in enumerate(tiling.chunks(slopes)):
            points = tiling.from_outputs(chunk)
            if by_images:
                tiling.to_inputs(points.bmm(kernels.mT), tiling.chunks(of_images)[number])
            if of_kernels is not None:
                given = tiling.from_inputs(tiling.chunks(images)[number])
                of_kernels.baddbmm_(points.mT, given, beta=min(number, 1))
        of_weight = None
        if of_kernels is not None:
            gathered = tiling.transforms.kernels.T @ of_kernels.flatten(1)
            of_weight = gathered.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return of_images if by_images else None, of_weight, of_bias, None
