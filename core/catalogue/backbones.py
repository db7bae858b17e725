"""The networks."""

from dataclasses import dataclass

from shiftproof.core.catalogue.names import Registry


@dataclass(frozen=True)
class BackboneEntry:
    name: str
    # A function from a `Blueprint` to `Features`.
    implementation: str
    # The timm tags that `train.weights` may name. The first is the published choice.
    weights: tuple[str, ...] = ()


# tv_in1k is torchvision's IMAGENET1K_V1, on which the published figures rest.
_RESNET_TAGS = (
    "tv_in1k",
    "a1_in1k",
    "a2_in1k",
    "a3_in1k",
    "gluon_in1k",
    "fb_ssl_yfcc100m_ft_in1k",
    "fb_swsl_ig1b_ft_in1k",
)
_TIMM = "shiftproof.core.networks.timm_models:build"

BACKBONES = Registry(
    "backbone",
    BackboneEntry("small_cnn", "shiftproof.core.networks.small_cnn:build"),
    BackboneEntry("mnist_cnn", "shiftproof.core.networks.mnist_cnn:build"),
    BackboneEntry("resnet18", _TIMM, _RESNET_TAGS),
    BackboneEntry("resnet50", _TIMM, (*_RESNET_TAGS, "tv2_in1k", "a1h_in1k", "ram_in1k")),
)
