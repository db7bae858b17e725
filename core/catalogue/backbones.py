"""The networks."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from shiftproof.core.catalogue.registry import Registry
from shiftproof.core.errors import InputError
from shiftproof.core.text.names import match, nearest, quoted, unknown

TIMM_PREFIX = "timm:"
# The tag that timm itself picks. Only a worker can look it up.
DEFAULT_TAG = "default"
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

    @property
    def offers_weights(self) -> bool:
        """Whether there is more than one set to choose from."""
        return len(self.weights) > 1 or self.weights == (DEFAULT_TAG,)

    def tag(self, asked: str) -> str:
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

BACKBONES = Registry(
    "backbone",
    BackboneEntry("small_cnn", "shiftproof.core.networks.small_cnn:build"),
    BackboneEntry("mnist_cnn", "shiftproof.core.networks.mnist_cnn:build"),
    BackboneEntry("resnet18", _TIMM, _RESNET_TAGS),
    BackboneEntry("resnet50", _TIMM, (*_RESNET_TAGS, "tv2_in1k", "a1h_in1k", "ram_in1k")),
    BackboneEntry("vit_base", "shiftproof.core.networks.vit_base:build", ("google",), patch=16),
)


def find_backbone(name: str) -> BackboneEntry:
    """Look up one of `BACKBONES`, or timm:NAME, or timm:NAME.TAG."""
    typed = name.strip().lower()
    if not typed.startswith(TIMM_PREFIX):
        try:
            return BACKBONES[name]
        except InputError as error:
            message = f"{error} Or give timm:NAME for any of timm's models."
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
    return re.findall(r"^@register_model\s+def (\w+)", _timm_source(), re.MULTILINE)


@cache
def _timm_tags() -> list[tuple[str, str]]:
    return re.findall(r"""^\s+['"](\w+)\.(\w+)['"]\s*:""", _timm_source(), re.MULTILINE)


def _timm_source() -> str:
    """Read as text, since importing timm loads torch. Empty where it is not installed."""
    spec = find_spec("timm")
    paths = Path(spec.origin).parent.glob("models/*.py") if spec and spec.origin else ()
    return "\n".join(path.read_text("utf-8") for path in paths)
