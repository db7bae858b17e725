"""The Inception network that defines FID, from the weights file that pytorch-fid publishes."""

import hashlib
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftproof.core.catalogue.distances import INCEPTION_SIDE
from shiftproof.core.errors import ShiftproofError, cure
from shiftproof.core.networks.normalise import Normalise

WEIGHTS = "pt_inception-2015-12-05-6726825d"
# By torch.hub's convention, the name ends in the start of the file's SHA-256.
HASH_PREFIX = "6726825d"
URL = f"https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/{WEIGHTS}.pth"

_WINDOW = {"kernel_size": 3, "stride": 1, "padding": 1}
# TensorFlow's 2015 graph leaves padding out of its averages, and ends on a maximum.
_POOLING: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(
        ("5b", "5c", "5d", "6b", "6c", "6d", "6e", "7b"),
        nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False).forward,
    ),
    "7c": partial(functional.max_pool2d, **_WINDOW),
}


def read_weights(data_root: Path) -> bytes:
    path = data_root / "weights" / f"{WEIGHTS}.pth"
    download = cure(
        f"Download {URL} to weights/ under SHIFTPROOF_DATA on every worker",
        compose=f"Download {URL} to a folder weights, run `docker compose cp weights api:/data/`",
    )
    advice = (
        f"{download}, and retry. Or set "
        "distances.features to trained or to a pretrained backbone, whose figure is not FID."
    )
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ShiftproofError(
            f"FID needs its Inception weights, and {path} cannot be read ({error.strerror}). "
            f"{advice}"
        ) from None
    if not (found := hashlib.sha256(content).hexdigest()).startswith(HASH_PREFIX):
        raise ShiftproofError(
            f"{path} is damaged or is another file: its SHA-256 begins {found[:8]}, not "
            f"{HASH_PREFIX}. {advice}"
        )
    return content


def build(weights: bytes) -> nn.Module:
    """Build the network from colour images in [0, 1], of any size, to 2,048 features."""
    from torchvision.models import Inception3  # slow to import

    body = Inception3(num_classes=1008, aux_logits=False, init_weights=False)
    body.load_state_dict(torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True))
    body.fc = nn.Identity()
    for name, pooling in _POOLING.items():
        _pool_with(body.get_submodule(f"Mixed_{name}"), pooling)
    resize = nn.Upsample(INCEPTION_SIDE, mode="bilinear", align_corners=False)
    return nn.Sequential(resize, Normalise([0.5], [0.5], 3), body).eval()


def _pool_with(block: nn.Module, pooling: Callable[[Tensor], Tensor]) -> None:
    """Replace a block's pooling by hooks, since torchvision pools inside `forward`."""
    pooled: dict[str, Tensor] = {}
    block.register_forward_pre_hook(lambda _, inputs: pooled.update(last=pooling(inputs[0])))
    block.get_submodule("branch_pool").register_forward_pre_hook(lambda *_: pooled.pop("last"))
