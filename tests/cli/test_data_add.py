"""`data add` and its kin, on the embedded state and against a service."""

import json
import shlex
import shutil
import sys

import numpy as np
import pytest

from shiftproof.cli.local.embedded import prepare
from shiftproof.cli.main import main
from shiftproof.client import Client
from shiftproof.store.settings import Settings
from support.layouts import write_files
from support.own_data import picture, rows, table, tree, write_manifest, zipped
from support.simulated import encoded, texture


@pytest.fixture
def data(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SHIFTPROOF_HOME", str(tmp_path / "own"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shiftproof", "data", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def forms(folder):
    litter = {"field/cat/notes.txt": b"private", "field/stray.png": picture(999)}
    write_files(folder / "tree", tree() | litter)
    (folder / "all.zip").write_bytes(zipped(tree() | litter))
    write_files(folder / "images", tree())
    elsewhere = rows(lambda domain, label, at: f"../images/{domain}/{label}/{at}.png")
    manifest = write_manifest(folder / "lists", table(elsewhere), {"unrelated": b""})
    return folder / "tree", folder / "all.zip", manifest


def test_it_prints_what_it_found_and_keeps_a_copy_until_that_is_removed(data, tmp_path):
    leak = {"studio/dog/\x1b[2J.png": tree()["field/dog/1.png"], "read.me": b""}
    status, printed = data("add", "Mes vélos", write_files(tmp_path / "tree", tree() | leak))
    lines = [line.split() for line in printed.splitlines()]
    assert status == 0
    assert "\x1b" not in printed
    assert ["dog", "3", "3", "4"] in lines
    assert ["(all)", "9", "9", "10"] in lines
    assert "read.me" in printed
    assert "Warning: shared_images: 1 in more than one" in printed
    (command,) = (shlex.split(line) for line in printed.splitlines() if "shiftproof run" in line)
    assert json.loads(command[1])["dataset"] == "Mes vélos"

    shutil.rmtree(tmp_path / "tree")
    assert "Mes vélos (available)" in data("list")[1]
    assert data("verify", "mes-ve\u0301los")[0] == 0
    (pack,) = tmp_path.glob("own/artifacts/datasets/*/*")
    pack.write_bytes(pack.read_bytes()[:-1])
    status, printed = data("verify", "Mes vélos")
    assert status == 1
    assert "is damaged" in printed
    assert data("remove", "Mes vélos")[0] == 0
    assert "vélos" not in data("list")[1]
    assert not pack.exists()
    assert data("verify", "Mes vélos")[0] == 2
    status, printed = data("add", "mine", tmp_path / "tree")
    assert status == 2
    assert str(tmp_path / "tree") in printed


def test_it_names_a_jpeg_of_another_domains_png(data, tmp_path):
    photo = texture(np.random.default_rng(0), 64)
    copies = {
        "field/cat/a.png": encoded(photo),
        "studio/cat/b.jpg": encoded(photo, "JPEG", quality=90),
    }
    _, printed = data("add", "copied", write_files(tmp_path / "copied", tree() | copies))
    assert "Copies: field/cat/a.png = studio/cat/b.jpg" in printed
    assert "No copy" not in printed
    assert "No copy" in data("add", "plain", write_files(tmp_path / "plain", tree()))[1]


def test_options_choose_the_columns_and_a_dataset_may_gain_groups_but_not_change_them(
    data, tmp_path
):
    listed = [[*row, f"p{at // 2}", f"q{at // 3}"] for at, row in enumerate(rows())]
    manifest = write_manifest(tmp_path / "own data", table(listed, "path,animal,place,owner,home"))
    status, printed = data("add", "mine", manifest)
    assert status == 2
    assert "--label-column and --domain-column" in " ".join(printed.split())
    chosen = ("add", "mine", manifest, "--label-column", "Animal", "--domain-column", "place")
    assert data(*chosen)[0] == 0
    status, printed = data(*chosen, "--group-column", "home")
    assert status == 0
    assert "3 in clinic" in printed
    status, printed = data(*chosen, "--group-column", "owner")
    assert status != 0
    assert "its groups or splits differ" in " ".join(printed.split())


@pytest.mark.slow
def test_every_form_is_the_same_dataset_here_and_on_a_service(
    data, commands, monkeypatch, tmp_path
):
    paths = forms(tmp_path)

    def added():
        return [json.loads(data("add", "mine", path, "--json")[1]) for path in paths]

    here = added()
    assert len({each["registered"]["fingerprint"] for each in here}) == 1
    prepare(Settings(home=tmp_path / "home"))
    _, url = commands.serve("api")
    monkeypatch.setenv("SHIFTPROOF_URL", url)
    assert added() == here
    assert here[0]["warnings"][0].startswith("left_out")
    assert data("add", "mine", paths[0])[0] == 0
    (pack,) = tmp_path.glob("home/artifacts/datasets/*/*")
    assert b"private" not in pack.read_bytes()

    (cut := tmp_path / "cut.zip").write_bytes(paths[1].read_bytes()[:999])
    status, printed = data("add", "other", cut)
    assert status == 2
    assert f"{cut} is not a whole zip" in printed
    with Client(url) as client:
        assert client.add_dataset("second", paths[1])["domains"] == here[0]["domains"]
        client.remove_dataset("mine")
        assert [each["name"] for each in client.datasets() if each["registered"]] == ["second"]
