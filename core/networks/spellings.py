"""The names that other libraries give to our backbones' tensors."""

import re

_WRAPPERS = ("module", "_orig_mod")
_TORCHVISION_VIT = {
    r"class_token$": "cls_token",
    r"conv_proj\.": "patch_embed.proj.",
    r"encoder\.pos_embedding$": "pos_embed",
    r"encoder\.ln\.": "norm.",
    r"encoder\.layers\.encoder_layer_(\d+)\.ln_(\d)\.": r"blocks.\1.norm\2.",
    r"encoder\.layers\.encoder_layer_(\d+)\.self_attention\.in_proj_": r"blocks.\1.attn.qkv.",
    r"encoder\.layers\.encoder_layer_(\d+)\.self_attention\.out_proj\.": r"blocks.\1.attn.proj.",
    r"encoder\.layers\.encoder_layer_(\d+)\.mlp\.0\.": r"blocks.\1.mlp.fc1.",
    r"encoder\.layers\.encoder_layer_(\d+)\.mlp\.3\.": r"blocks.\1.mlp.fc2.",
}
_DOMAINBED_MNIST = {
    **{rf"conv{block + 1}\.": f"{3 * block}." for block in range(4)},
    **{rf"bn{block}\.": f"{3 * block + 2}." for block in range(4)},
}


def unwrapped(name: str) -> str:
    """Without what DataParallel and torch.compile add, at any depth."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def respelled(name: str, backbone: str) -> str:
    renames = _DOMAINBED_MNIST if backbone == "mnist_cnn" else _TORCHVISION_VIT
    name = unwrapped(name)
    for theirs, ours in renames.items():
        name = re.sub(rf"(?<![^.]){theirs}", ours, name)
    return name
