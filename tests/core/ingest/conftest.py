from itertools import count

import pytest

from shiftproof.core.ingest.inventory import take_inventory
from support.layouts import write_files
from support.own_data import tree


@pytest.fixture(scope="package")
def plain(tmp_path_factory):
    """The inventory of the data in its clean form."""
    return take_inventory(write_files(tmp_path_factory.mktemp("plain"), tree()))


@pytest.fixture
def inventory_of(tmp_path):
    numbers = count()

    def taken(files, **options):
        folder = write_files(tmp_path / str(next(numbers)), files)
        return take_inventory(folder, name="mine", **options)

    return taken
