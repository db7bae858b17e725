"""Find each image's likeliest copies from its signature, without trying every pair.

The images are sorted many times, each time by a few bits of their perceptual hashes, and each meets
only those next to it. So the work for an image is fixed, however many others look like it.
"""

import numpy as np
from numpy.typing import NDArray

_ROUNDS, _BITS_PER_ROUND, _WINDOW = 32, 14, 4
# A copy's hash differs in at most so many bits, and its thumbnail by at most so many levels.
_MAX_BITS, _MAX_LEVELS = 12, 20
_MAX_PROJECTIONS, _CELL, _KEPT = 6, 64, 3


def likely_copies(hashes: NDArray[np.uint64], thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Pair each image with its few nearest, as N×2 ascending positions."""
    generator = np.random.RandomState(0)
    nearest = np.full((len(hashes), _KEPT), -1)
    distances = np.full((len(hashes), _KEPT), np.inf, np.float32)
    for number in range(_ROUNDS):
        mask = np.uint64(sum(1 << int(bit) for bit in generator.permutation(64)[:_BITS_PER_ROUND]))
        # Many look-alikes can share a hash. Random projections of their thumbnails part them.
        shape = (1 + number % _MAX_PROJECTIONS, thumbnails.shape[1])
        signs = generator.choice(np.array([-1, 1], np.int16), shape)
        fine, *coarse = np.einsum("ij,kj->ki", thumbnails, signs)
        cells = ((each + generator.randint(_CELL)) // _CELL for each in coarse)
        order = np.lexsort((fine, *cells, hashes & mask))
        for offset in range(1, _WINDOW + 1):
            first, second = order[:-offset], order[offset:]
            close = np.bitwise_count(hashes[first] ^ hashes[second]) <= _MAX_BITS
            first, second = first[close], second[close]
            ours, theirs = thumbnails[first], thumbnails[second]
            apart = np.maximum(ours, theirs) - np.minimum(ours, theirs)
            close = apart.max(axis=1, initial=0) <= _MAX_LEVELS
            squares = np.square(apart[close], dtype=np.uint16).sum(axis=1)
            for one, other in ((first[close], second[close]), (second[close], first[close])):
                worst = distances[one].argmax(axis=1)
                is_new = (nearest[one] != other[:, None]).all(axis=1)
                better = is_new & (squares < distances[one, worst])
                places = one[better], worst[better]
                nearest[places], distances[places] = other[better], squares[better]
    images, ranks = np.nonzero(nearest >= 0)
    return np.unique(np.sort(np.stack([images, nearest[images, ranks]], axis=1)), axis=0)
