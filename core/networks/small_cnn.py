"""A network for CPUs: three narrow convolutions and a hidden layer."""

import torch
from torch import nn

from shiftproof.core.networks.classifier import Blueprint, Features

# Larger images are averaged down to this side, so that the cost stays the same.
LARGEST_SIDE = 48
WIDTH = 256


def build(blueprint: Blueprint) -> Features:
    side = min(blueprint.image_size, LARGEST_SIDE)
    network = nn.Sequential(
        nn.AdaptiveAvgPool2d(side) if side < blueprint.image_size else nn.Identity(),
        # Small first patches are cheap, and learn to shed a perturbation sooner than large ones.
        *_block(blueprint.channels, 16, kernel=2, stride=2),
        *_block(16, 32, kernel=2, stride=2),
        *_block(32, 32, kernel=3, stride=1),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, WIDTH),
        # Without it, the first steps of adversarial training can silence the whole layer.
        nn.LayerNorm(WIDTH),
        nn.ReLU(),
    )
    return Features(network.to(memory_format=torch.channels_last), WIDTH)


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    return [convolution, nn.GroupNorm(4, outputs), nn.ReLU()]
