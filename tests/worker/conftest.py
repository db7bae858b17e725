from functools import cache

import pytest

from shiftproof.core.datasets.rotated import RotatedDigits

_read_digits, _load = RotatedDigits._read_digits, RotatedDigits._load
_domains = {}


@cache
def _bundled_digits():
    return _read_digits(None)


def _load_once(dataset, name):
    key = (dataset.held_out, dataset.seed, dataset.image_size, name)
    if key not in _domains:
        _domains[key] = _load(dataset, name)
    return _domains[key]


@pytest.fixture(autouse=True)
def shortcuts():
    """Drawing the digits, or forking a loader, costs more than a short run does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RotatedDigits, "_read_digits", lambda _: _bundled_digits())
        patch.setattr(RotatedDigits, "_load", _load_once)
        patch.setattr("shiftproof.core.training.batches.MAX_LOADERS", 0)
        yield patch
