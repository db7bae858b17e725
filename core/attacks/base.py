"""What an attack is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.attacks import GRADIENT_COST
from shiftproof.core.model_wrapper import ModelWrapper

# What an attack counts in `Subject.tally`: the examples that only a black-box search broke, and
# those on which it fell back on its full budget.
BLACK_BOX, FULL_BUDGET = "black_box", "full_budget"


@dataclass(frozen=True)
class Stage:
    name: str
    # Given the model, images, labels and threat, it returns its best attempt on each image.
    # The global generator is seeded for it.
    run: Callable[[ModelWrapper, Tensor, Tensor, Threat], Tensor]
    # How often it shows the model an image that survives.
    passes: int
    black_box: bool = False
    # It stands in for part of a published suite.
    substitute: bool = False
    # It takes more images than fit in one pass, and shows the model `subject.chunker` at a time.
    pooled: bool = False

    @property
    def cost(self) -> int:
        return self.passes * (1 if self.black_box else GRADIENT_COST)
