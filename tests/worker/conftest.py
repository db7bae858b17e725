import pytest


@pytest.fixture(autouse=True)
def shortcuts():
    """Forking a loader costs more than a short run does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shiftproof.core.training.batches.MAX_LOADERS", 0)
        yield patch
