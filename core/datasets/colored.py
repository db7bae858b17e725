"""ColoredMNIST: the shape predicts a noisy label everywhere, and the colour only in places."""

import numpy as np
from PIL import Image

from shiftproof.core.datasets.base import Domain
from shiftproof.core.datasets.digits import Digits, InMemoryDomain
from shiftproof.core.hashing import derive_seed

LABEL_NOISE = 0.25
# How often the colour disagrees with the label.
COLOUR_NOISE = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}


class ColoredMnist(Digits):
    def _load(self, name: str) -> Domain:
        pixels, digits = self._dealt_to(name)
        count = len(digits)
        # A stream for each domain, so that the order in which they are read changes nothing.
        flips = np.random.RandomState(derive_seed(self.seed, "colour", name))
        labels = (digits < 5) ^ (flips.random_sample(count) < LABEL_NOISE)
        colours = labels ^ (flips.random_sample(count) < COLOUR_NOISE[name])
        coloured = np.zeros((count, 2, self.image_size, self.image_size), np.uint8)
        for image, colour, digit in zip(coloured, colours, pixels, strict=True):
            image[int(colour)] = self._sized(Image.fromarray(digit))
        return InMemoryDomain(name, coloured, labels.astype(np.uint8))
