"""A network for CPUs: two strided convolutions and a hidden layer."""

from torch import nn

from shiftproof.core.networks.classifier import Blueprint, Features

# Larger images are averaged down to this side, so that the cost stays the same.
LARGEST_SIDE = 48
WIDTH = 128


def build(blueprint: Blueprint) -> Features:
    side = min(blueprint.image_size, LARGEST_SIDE)
    network = nn.Sequential(
        nn.AdaptiveAvgPool2d(side) if side < blueprint.image_size else nn.Identity(),
        nn.Conv2d(blueprint.channels, 16, kernel_size=4, stride=2, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=4, stride=2, padding=1),
        nn.GroupNorm(4, 32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, WIDTH),
        nn.ReLU(),
    )
    return Features(network, WIDTH)
