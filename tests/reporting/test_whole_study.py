"""The largest study in `examples/`, with staged outcomes, is whole in its tables and its report."""

import pytest

from shiftproof.cli.local.embedded import connect
from support.needs import one_database
from support.staged import stage, surviving
from support.studies import require_whole, stand_in


@pytest.mark.long
@one_database
def test_alhamouds_grid_is_whole(settings, database, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # it writes 9,000 files
    spec = stand_in("alhamoud")
    staged = stage(settings, database, spec, lambda *_: surviving(0.5, 4))
    with connect(settings) as client:
        assert require_whole(client, staged, spec)["runs"] == 1872
        assert "1,728 rows" in client.report(staged)
