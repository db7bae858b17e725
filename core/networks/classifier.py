"""A backbone with a linear head, and its stored form."""

import json
from dataclasses import asdict, dataclass, replace
from pkgutil import resolve_name
from typing import NamedTuple, Self

import safetensors.torch
from torch import Tensor, nn

from shiftproof.core.catalogue.backbones import find_backbone


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build the network again."""

    backbone: str
    channels: int
    image_size: int
    classes: int
    weights: str | None = None
    dropout: float = 0.0
    # False when stored weights are about to replace the pretrained ones.
    download: bool = True


class Features(NamedTuple):
    network: nn.Module
    width: int


class Classifier(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        build = resolve_name(find_backbone(blueprint.backbone).implementation)
        features: Features = build(blueprint)
        self.blueprint = blueprint
        self.featurizer = features.network
        self.dropout = nn.Dropout(blueprint.dropout)
        self.head = nn.Linear(features.width, blueprint.classes)

    def features(self, images: Tensor) -> Tensor:
        """What the head is given."""
        features: Tensor = self.dropout(self.featurizer(images))
        return features

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Pretrained statistics stay frozen, as published. A random start has none worth keeping.
        if self.blueprint.weights is not None:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                    module.eval()
        return self

    def to_bytes(self) -> bytes:
        """A safetensors file that carries its own blueprint."""
        blueprint = asdict(self.blueprint)
        del blueprint["download"]
        tensors = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        return safetensors.torch.save(tensors, {"shiftproof": json.dumps(blueprint)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.torch.load(content)
        # The library reads metadata from paths only. The header is JSON, after its own length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        blueprint = Blueprint(**json.loads(header["__metadata__"]["shiftproof"]))
        network = cls(replace(blueprint, download=False))
        network.load_state_dict(tensors)
        return network.eval()
