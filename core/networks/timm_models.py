"""Backbones from timm, behind the normalisation that their weights were trained with."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn

from shiftproof.core.catalogue.backbones import BACKBONES
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.networks.classifier import Blueprint, Features


class Normalise(nn.Module):
    """A layer, not a transform, so that ε and σ stay in pixel units."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], channels: int) -> None:
        super().__init__()
        constants = torch.tensor([mean, std]).view(2, -1, 1, 1)
        if channels != len(mean):
            constants = constants.mean(dim=1, keepdim=True)
        self.mean = nn.Buffer(constants[0].clone())
        self.std = nn.Buffer(constants[1].clone())

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def build(blueprint: Blueprint) -> Features:
    pretrained = blueprint.weights is not None and blueprint.download
    name = f"{blueprint.backbone}.{blueprint.weights}" if pretrained else blueprint.backbone
    try:
        body = timm.create_model(name, pretrained, num_classes=0, in_chans=blueprint.channels)
    except Exception as error:  # the hub, its HTTP client and the file's reader each have their own
        if not pretrained:
            raise
        others = [tag for tag in BACKBONES[blueprint.backbone].weights if tag != blueprint.weights]
        raise ShiftproofError(
            f"The pretrained weights timm/{name} could not be had from huggingface.co or its "
            f"local cache ({type(error).__name__}). Give the worker access to it, or set "
            f"train.weights to another tag ({', '.join(others)}), or to null for random weights."
        ) from error
    config = vars(body)["pretrained_cfg"]
    normalise = Normalise(config["mean"], config["std"], blueprint.channels)
    return Features(nn.Sequential(normalise, body), vars(body)["num_features"])
