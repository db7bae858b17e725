"""The whole of PACS, through the command, from a mirror on loopback that keeps failing."""

import hashlib
import sys

import pytest

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.datasets.base import open_dataset
from support.layouts import read_dataset
from support.mirrors import folder_rows, parquet
from support.needs import lacking

# The Parquet file is made here, so it has its own SHA-256. The command is given that pin in place
# of the real mirror's, and no other source to turn to.
COMMAND = """
import sys
from dataclasses import replace
from shiftproof.cli.main import main
from shiftproof.core.catalogue.datasets import DATASETS

entry = DATASETS["pacs"]
vars(entry).update(mirrors=(replace(entry.mirrors[0], sha256=sys.argv.pop(1)),), downloads=())
main()
"""


@pytest.mark.long
@pytest.mark.measurement
def test_pacs_cut_off_twice_has_the_originals_fingerprint(
    real_data, host, commands, root, tmp_path
):
    entry = DATASETS["pacs"]
    if len(files := read_dataset(real_data / "PACS")) != sum(entry.domains.values()):
        lacking("the whole of PACS under SHIFTPROOF_TEST_DATA")
    content = parquet(folder_rows(files, entry.classes), label=entry.classes)
    host.publish(entry.mirrors[0], {entry.mirrors[0].files: content})

    def fetch():
        arguments = ("-c", COMMAND, hashlib.sha256(content).hexdigest(), "data", "fetch", "pacs")
        return commands.run(*arguments, program=sys.executable, SHIFTPROOF_DATA=str(root))

    for host.cut in (60 * 2**20, 130 * 2**20):
        assert f"cut off after {host.cut:,} bytes" in fetch().stderr
    host.cut, host.asked = None, []
    assert "pacs is as published" in fetch().stderr
    assert host.asked == [130 * 2**20]
    assert read_dataset(root / "PACS") == files
    fetched, expected = (
        open_dataset("pacs", "photo", root=at, cache=tmp_path / "cache", seed=0, image_size=8)
        for at in (root, real_data)
    )
    assert fetched.fingerprint() == expected.fingerprint()
