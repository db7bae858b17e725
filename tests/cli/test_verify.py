import re
import sys

import pytest

from shiftproof.cli.main import main
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.scanners.published_counts import remarks
from support.layouts import camelyon_files, read_files, write_files
from support.samples import write_folders

# Birds, cars, chairs, dogs and people.
VLCS = {
    "Caltech101": (237, 123, 118, 67, 870),
    "LabelMe": (80, 1209, 88, 42, 1237),
    "SUN09": (20, 932, 1036, 30, 1264),
    "VOC2007": (330, 699, 428, 420, 1499),
}


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    """The exit status, and the output with its padding closed up."""

    def run(name):
        monkeypatch.setenv("SHIFTPROOF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("SHIFTPROOF_DATA", str(tmp_path))
        monkeypatch.setattr(sys, "argv", ["shiftproof", "data", "verify", name])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


def test_an_image_in_another_class_is_found_though_the_totals_agree(verify, tmp_path):
    for domain, counts in VLCS.items():
        for name, count in zip(("bird", "car", "chair", "dog", "person"), counts, strict=True):
            (folder := tmp_path / "VLCS" / domain / name).mkdir(parents=True)
            for number in range(count):
                (folder / f"{number}.jpg").touch()
    status, said = verify("vlcs")
    assert (status, said.splitlines()[-1]) == (0, "vlcs is as published.")
    assert "Source: not recorded." in said
    (tmp_path / "VLCS/SUN09/car/900.jpg").rename(tmp_path / "VLCS/SUN09/dog/900.jpg")
    status, said = verify("vlcs")
    assert status == 1
    assert "SUN09 3,282 3,282\n" in said
    assert re.findall("(.+) differs\n", said) == ["SUN09/car 931 932", "SUN09/dog 31 30"]
    assert "other_class_counts" in said  # which the results carry too


def test_an_absent_dataset_fails_and_an_unknown_one_is_refused(verify):
    status, said = verify("pacs")
    assert (status, "data fetch pacs" in said) == (1, True)
    assert verify("pcas")[0] == 2


def test_real_mnist_is_verified_without_the_numeric_stack(real_data, commands):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'numpy', 'PIL']))\n"
        "from shiftproof.cli.main import main; main()"
    )
    arguments = ("-c", code, "data", "verify", "colored_mnist")
    done = commands.run(*arguments, program=sys.executable, SHIFTPROOF_DATA=str(real_data))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("f68b3c2dcbeaaa9fbdd348bbdeb94873") == 2


def test_a_cut_mnist_file_is_found_though_its_header_is_right(real_data, verify, tmp_path):
    files, name = read_files(real_data / "MNIST/raw"), "t10k-images-idx3-ubyte.gz"
    write_files(tmp_path / "MNIST/raw", files | {name: files[name][:-9999]})
    status, said = verify("rotated_mnist")
    assert status == 1
    assert re.findall(r"(\S+) \S+ \S+ differs\n", said) == [name, "MD5"]


def test_missing_patches_are_counted(verify, tmp_path):
    folder = write_files(tmp_path / "camelyon17_v1.0", camelyon_files())
    next(folder.glob("patches/patient_034*/*")).unlink()
    _, said = verify("camelyon17")
    assert re.findall(r"missing patches (\d+)", said) == ["0", "0", "0", "1", "0"]
    assert "unconfirmed" in said


def test_the_other_terra_incognita_is_recognised():
    entry = DATASETS["terra_incognita"]
    older = Contents(dict(zip(entry.domains, (4879, 9767, 4020, 6122), strict=True)), entry.classes)
    (remark,) = remarks(entry, older)
    assert "DomainBed's paper, with 24,788 images" in remark


def test_names_from_disk_stay_text(verify, tmp_path):
    write_folders(tmp_path, classes=["dog", "[red]\x1b[2J\nvlcs is as published.\udce9"])
    _, said = verify("vlcs")
    assert "class [red]?[2J?vlcs is as published.\\udce9 present absent" in said
    assert "\x1b" not in said
