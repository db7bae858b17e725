"""Tell where the images' channels are, since a deformation must warp height and width alone."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from shiftproof.core.errors import InputError

# Grey, grey with alpha, RGB and RGBA.
_MOST_CHANNELS = 4


class ChannelsFirst(nn.Module):
    """Takes N×C×H×W images, for a model that takes N×H×W×C."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images.permute(0, 2, 3, 1).contiguous())
        return logits


def channels_come_last(shape: Sequence[int], weights: Iterable[Tensor]) -> bool:
    """Return whether images of this shape are N×H×W×C. Raises `InputError` if it cannot tell.

    `weights` are the model's. Its first convolution's shows how many channels it takes.
    """
    if len(shape) != 4:
        return False
    _, first, middle, last = shape
    # The shape comes first, since a 4-D weight may be a position embedding and no convolution's.
    if first <= _MOST_CHANNELS < last or middle == last:
        return False
    taken = next((weight.shape[1] for weight in weights if weight.ndim == 4), None)
    if first != last and taken in (first, last):
        return taken == last
    if last <= _MOST_CHANNELS < min(first, middle):
        return True
    smallest = first != 3 and last < min(first, middle)
    after_a_square = _MOST_CHANNELS < first == middle != last
    if smallest or after_a_square:
        raise InputError(
            f"The channels seem to come last in images shaped {tuple(shape)}, and a deformation "
            "would then warp the wrong axes. Pass images.permute(0, 3, 1, 2), to a model that "
            "takes N×C×H×W."
        )
    return False
