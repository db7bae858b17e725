"""The networks."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from shiftproof.core.catalogue.registry import Registry
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import match, nearest, quoted, unknown

TIMM_PREFIX, TORCHVISION_PREFIX = "timm:", "torchvision:"
# With their pretrained weights, these turn ImageNet's normalisation into that of 0.5 and 0.5.
RENORMALISING = ("torchvision:googlenet", "torchvision:inception_v3")
# The tag that the library itself picks. Only a worker can look it up.
DEFAULT_TAG = "default"
# The network of a training whose start has no backbone that can be built here.
UPLOADED = "uploaded"
# timm also takes hub addresses and folders for names, and a request must not name those.
_TIMM_WORD = re.compile(r"[a-z0-9_]{1,100}")


@dataclass(frozen=True)
class BackboneEntry:
    name: str
    # A function from a `Blueprint` to `Features`.
    implementation: str
    # The tags that `train.weights` may name. The first is the published choice.
    weights: tuple[str, ...] = ()
    # The image's side must be a multiple of it.
    patch: int = 1
    # For forecasts: a forward pass's operations for each pixel, and the size of a trained file.
    flops_per_pixel: float = 0
    weight_bytes: float = 0

    @property
    def offers_weights(self) -> bool:
        """Whether there is more than one set to choose from."""
        return len(self.weights) > 1 or self.weights == (DEFAULT_TAG,)

    def tag(self, asked: str) -> str:
        if self.name.startswith(TORCHVISION_PREFIX):
            return _timm_word("tag", asked)
        if self.weights == (DEFAULT_TAG,):
            return _timm_tag(self.name.removeprefix(TIMM_PREFIX), asked)
        return match(f"{self.name} tag", asked, self.weights)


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
_OWN = "shiftproof.core.networks.{}:build".format

BACKBONES = Registry(
    "backbone",
    BackboneEntry("small_cnn", _OWN("small_cnn"), flops_per_pixel=2500, weight_bytes=1.7e6),
    BackboneEntry("mnist_cnn", _OWN("mnist_cnn"), flops_per_pixel=185e3, weight_bytes=1.5e6),
    BackboneEntry("compact_cnn", _OWN("compact_cnn"), flops_per_pixel=17e3, weight_bytes=0.59e6),
    BackboneEntry("resnet18", _TIMM, _RESNET_TAGS, flops_per_pixel=72e3, weight_bytes=45e6),
    BackboneEntry(
        "resnet50",
        _TIMM,
        (*_RESNET_TAGS, "tv2_in1k", "a1h_in1k", "ram_in1k"),
        flops_per_pixel=163e3,
        weight_bytes=94e6,
    ),
    BackboneEntry(
        "vit_base", _OWN("vit_base"), ("google",), 16, flops_per_pixel=672e3, weight_bytes=343e6
    ),
)


def find_backbone(name: str) -> BackboneEntry:
    """Look up one of `BACKBONES`, timm:NAME, timm:NAME.TAG or torchvision:NAME."""
    typed = name.strip().lower()
    if typed == UPLOADED:
        return BackboneEntry(UPLOADED, "shiftproof.core.networks.uploaded:build")
    if typed.startswith(TORCHVISION_PREFIX):
        return _from_torchvision(typed.removeprefix(TORCHVISION_PREFIX).strip().replace("-", "_"))
    if not typed.startswith(TIMM_PREFIX):
        try:
            return BACKBONES[name]
        except InputError as error:
            message = f"{error} Or give timm:NAME or torchvision:NAME for any of their models."
            raise InputError(message, choices=error.choices) from None
    architecture, dot, tag = typed.removeprefix(TIMM_PREFIX).partition(".")
    architecture = _timm_word("model", architecture)
    if (known := timm_architectures()) and architecture not in known:
        hint = nearest(architecture, known)
        raise InputError(
            f"timm has no model {quoted(architecture)}.{hint} timm.list_models() names them all."
        )
    if not dot:
        return BackboneEntry(TIMM_PREFIX + architecture, _TIMM, (DEFAULT_TAG,))
    tag = _timm_tag(architecture, tag)
    return BackboneEntry(f"{TIMM_PREFIX}{architecture}.{tag}", _TIMM, (tag,))


def _from_torchvision(architecture: str) -> BackboneEntry:
    known = torchvision_architectures()
    if not _TIMM_WORD.fullmatch(architecture) or (known and architecture not in known):
        raise InputError(
            f"torchvision has no classifier {quoted(architecture)}.{nearest(architecture, known)} "
            "torchvision.models.list_models() names them all."
        )
    implementation = "shiftproof.core.networks.torchvision_models:build"
    return BackboneEntry(TORCHVISION_PREFIX + architecture, implementation, (DEFAULT_TAG,))


def _timm_word(kind: str, typed: str) -> str:
    word = typed.strip().lower().replace("-", "_")
    if not _TIMM_WORD.fullmatch(word):
        raise InputError(
            f"{quoted(typed)} is no timm {kind}. Use letters, digits and underscores, as in "
            "timm:resnet18.a1_in1k."
        )
    return word


def _timm_tag(architecture: str, typed: str) -> str:
    tag, written = _timm_word("tag", typed), _timm_tags()
    own = sorted(other for name, other in written if name == architecture)
    # A few models get their tags in a loop, so only one that is written nowhere is surely wrong.
    if own and tag not in (DEFAULT_TAG, *(other for _, other in written)):
        raise unknown(f"{architecture} tag", tag, own)
    return tag


@cache
def timm_architectures() -> list[str]:
    return re.findall(r"^@register_model\s+def (\w+)", _source("timm"), re.MULTILINE)


@cache
def torchvision_architectures() -> list[str]:
    return re.findall(r"(?s)\n@register_model\(\).*?\ndef (\w+)", _source("torchvision"))


@cache
def _timm_tags() -> list[tuple[str, str]]:
    return re.findall(r"""^\s+['"](\w+)\.(\w+)['"]\s*:""", _source("timm"), re.MULTILINE)


def _source(library: str) -> str:
    """Read a library's models as text, as importing it loads torch. Empty if it is absent."""
    spec = find_spec(library)
    paths = Path(spec.origin).parent.glob("models/*.py") if spec and spec.origin else ()
    return "\n".join(path.read_text("utf-8") for path in paths)
