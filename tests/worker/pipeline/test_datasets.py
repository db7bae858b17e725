"""A short whole run on each layout, from generated files."""

import pytest

from shiftproof.cli.fetch.install import install
from shiftproof.core.catalogue.datasets import DATASETS
from support.layouts import annotation_files, camelyon_files, camera_trap_files, write_files
from support.needs import one_database
from support.samples import folder_spec, mnist_files, write_folders


def colored_mnist(root):
    write_files(root / "MNIST/raw", mnist_files())


def office_home(root):
    write_folders(root, "office_home", per_class=5, classes=["Bed", "TV", "Table"])


def terra_incognita(root):
    images, documents = camera_trap_files()
    raw = write_files(root.with_name("raw"), images | annotation_files(documents))
    install(DATASETS["terra_incognita"], root, [raw])


def camelyon17(root):
    write_files(root / "camelyon17_v1.0", camelyon_files())


@one_database
@pytest.mark.parametrize(
    ("write", "typed", "target", "sources", "size", "n", "published"),
    [
        (colored_mnist, -90, "-90%", ["+90%", "+80%"], 20, (16, 2), "23,333"),
        (office_home, "R", "Real World", ["Art", "Clipart", "Product"], 15, (12, 2), "4,357"),
        (
            terra_incognita,
            "L38",
            "location_38",
            [f"location_{n}" for n in (100, 43, 46)],
            6,
            (4, 2),
            "9,736",
        ),
        (
            camelyon17,
            0,
            "hospital_0",
            [f"hospital_{n}" for n in (1, 2, 3, 4)],
            10,
            (8, 2),
            "59,436",
        ),
    ],
)
def test_a_small_copy_runs_and_its_results_say_that_it_is_small(
    complete, settings, write, typed, target, sources, size, n, published
):
    write(settings.data)
    spec = folder_spec(
        dataset=write.__name__,
        held_out=typed,
        train={"steps": 2, "batch_size": 2},
        evaluate={"attacks": ["fgsm"], "max_examples": None},
    )
    experiment, rows = complete(spec)
    assert experiment["status"] == "succeeded", experiment["runs"]
    scored = {row["environment"]: (row["role"], row["n"]) for row in rows}
    assert scored == {
        target: ("target", n[0]),
        **dict.fromkeys(sources, ("source", n[1])),
    }
    for row in rows:
        assert any(f"{target} has {size} of {published}" in text for text in row["warnings"])
