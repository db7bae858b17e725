"""The direction in which cross-entropy rises."""

from collections.abc import Callable

import torch
from torch import Tensor

Forward = Callable[[Tensor], Tensor]


@torch.enable_grad()
def logits_and_gradient(forward: Forward, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient is that of the log-odds against the label.

    It is the cross-entropy gradient times a positive number for each image, so an attack takes
    the same steps. Unlike that one, it does not round to zero when the model is very sure.
    """
    images = images.detach().requires_grad_()
    logits = forward(images)
    others = logits.scatter(1, labels[:, None], -torch.inf)
    log_odds = others.logsumexp(dim=1) - logits.gather(1, labels[:, None])[:, 0]
    return logits.detach(), torch.autograd.grad(log_odds.sum(), images)[0]
