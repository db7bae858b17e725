"""From an upload to the tensors that a run is given, and to its rows."""

import io

import numpy as np
import torch
from PIL import Image

from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.datasets.registered import RegisteredDataset
from shiftproof.core.ingest.discovery import gather
from support.layouts import packed, write_files
from support.needs import one_database
from support.own_data import IMAGES, clean, picture, rows, table, tree, zipped

SPEC = {
    "held_out": "field",
    "backbone": "small_cnn",
    "train": {"steps": 2, "batch_size": 2, "image_size": 8},
    "evaluate": {"attacks": ["fgsm"]},
}


def test_each_image_keeps_its_label_though_a_class_is_missing(tmp_path):
    files = tree(lambda d, c, n: (d, c) != ("field", "cat") and clean(d, c, n))
    contents = gather(write_files(tmp_path / "data", files), "data").contents()
    entry = DatasetEntry(
        name="mine",
        description="",
        domains=contents.domains,
        classes=contents.classes,
        survey="",
        implementation="",
    )
    domain = RegisteredDataset(entry, contents, "field", 0, 8, tmp_path / "cache").domain("field")
    pixels = (domain.read(torch.arange(6)) * 255).round().byte().permute(0, 2, 3, 1).numpy()
    found = {each.tobytes(): int(label) for each, label in zip(pixels, domain.labels, strict=True)}
    assert found == {
        np.asarray(Image.open(io.BytesIO(content)).resize((8, 8), Image.BILINEAR)).tobytes(): label
        for place, name, _, content in IMAGES
        if place == "field" and (label := {"dog": 1, "horse": 2}.get(name))
    }


@one_database
def test_every_form_is_the_same_data_to_a_run_and_its_rows_warn_of_a_leak(api, complete):
    def flat(domain, label, at):
        return f"{9 - at}{label[::-1]}{domain}.png"

    listed = table([["copy.png", "cat", "field"], *rows(flat)]).encode()
    forms = {
        "folders": zipped(tree() | {"field/cat/copy.png": picture(0)}),
        "listed": packed(tree(flat) | {"copy.png": picture(0), "list.csv": listed}),
    }
    fingerprints, figures = set(), []
    for name, content in forms.items():
        headers = {"Content-Type": "application/octet-stream"}
        added = api.post("/datasets", params={"name": name}, content=content, headers=headers)
        experiment, found = complete(SPEC | {"dataset": name})
        (attempt,) = api.get(f"/runs/{experiment['runs'][0]['id']}").json()["attempts"]
        fingerprints |= {
            added.json()["registered"]["fingerprint"],
            attempt["provenance"]["data_fingerprint"],
        }
        figures.append({(row["environment"], row["metric"]): row["value"] for row in found})
        for row in found:
            (leak,) = [each for each in row["warnings"] if each.startswith("shared_images: 1 ")]
            assert "copy.png' in field" in leak
            assert not any("counts" in each for each in row["warnings"])
    assert len(fingerprints) == 1
    assert figures[0] == figures[1] != {}
