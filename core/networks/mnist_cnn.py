"""The published network for the MNIST datasets."""

from torch import nn

from shiftproof.core.networks.classifier import Blueprint, Features


def build(blueprint: Blueprint) -> Features:
    layers: list[nn.Module] = []
    width = blueprint.channels
    for outputs, stride in ((64, 1), (128, 2), (128, 1), (128, 1)):
        layers += [nn.Conv2d(width, outputs, 3, stride, 1), nn.ReLU(), nn.GroupNorm(8, outputs)]
        width = outputs
    return Features(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), width)
