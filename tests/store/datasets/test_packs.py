"""The stored form of a dataset, and the folders in which it is made."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.listing import Listing
from shiftproof.store.artifacts.scratch import scratch
from shiftproof.store.datasets import packs
from shiftproof.store.settings import Settings

NAMES = st.text('aA.é\u0301 \\:"\n,#', min_size=1, max_size=4).filter(lambda name: name.strip("."))


@settings(max_examples=25)
@given(st.lists(NAMES, min_size=1, max_size=6, unique=True))
@example(["manifest.csv", "warnings.json", "A", "a", os.fsdecode(b"\xff" * 200), " .."])
def test_every_file_keeps_its_bytes_label_and_domain_whatever_its_name(names):
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        (source := root / "source").mkdir()
        for at, name in enumerate(names):
            (source / name).write_text(str(at))
        (root / "outside").write_text("far")
        listed = [(str(source / name), at % 2) for at, name in enumerate(names)]
        files = {"x,y": Listing(listed), "NA": Listing([listed[0], (str(root / "outside"), 1)])}
        sizes, classes = {name: len(each) for name, each in files.items()}, ('a"', "1")
        contents = Contents(sizes, classes, source, files, ("left_out: one",))

        packs.unpack(packs.pack(contents, root), root / "copy", lambda: None)
        entry = replace(DATASETS["pacs"], domains=sizes, classes=classes, folder="copy")
        found = packs.scan(entry, root)

        def read(listing):
            return [(Path(path).read_text(), label) for path, label in listing]

        assert list(map(read, found.files.values())) == list(map(read, files.values()))
        assert found.warnings == contents.warnings
        paths = [path for listing in found.files.values() for path, _ in listing]
        assert len({path.casefold() for path in paths}) == len(paths)
        assert all(Path(path).resolve().is_relative_to(root.resolve() / "copy") for path in paths)


def test_a_killed_processs_folder_goes_and_one_in_use_stays(tmp_path):
    home = Settings(home=tmp_path)
    with scratch(home) as in_use:
        (abandoned := in_use.with_name("abandoned")).mkdir()
        with scratch(home):
            assert in_use.exists()
            assert not abandoned.exists()
    assert not list(in_use.parent.iterdir())
