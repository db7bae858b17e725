"""The package as others install it."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.processes import ROOT
from support.samples import quick_spec

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def locked(name):
    text = (ROOT / f"requirements/{name}.lock").read_text()
    return dict(re.findall(r"^(\S+)==(\S+) \\\n +--hash=", text, re.MULTILINE))


@pytest.mark.parametrize(("image", "extra"), [("api", []), ("worker", ["worker"])])
def test_the_locks_meet_the_declared_bounds(image, extra):
    optional = [line for name in extra for line in PROJECT["optional-dependencies"][name]]
    for requirement in map(Requirement, PROJECT["dependencies"] + optional):
        assert requirement.specifier, f"{requirement} needs a lower bound"
        assert locked(image)[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_api_image_is_the_workers_without_torch():
    assert locked("api").items() < locked("worker").items()
    assert {"numpy", "torch"} & locked("api").keys() == set()


@pytest.fixture
def source(tmp_path):
    """What the Dockerfile's build is given, as a git repository."""
    folder = tmp_path / "source"
    folder.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        subprocess.run([*git, *step], cwd=folder, check=True, capture_output=True)
    return folder


def installed(folder, *arguments):
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, *arguments], check=True)
    return folder / "bin/shiftproof"


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_does_the_main_job(commands, source, tmp_path, origin):
    wanted = f"git+{source.as_uri()}"
    if origin == "wheel":  # by way of the source archive
        subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
        (wanted,) = source.glob("dist/*.whl")
    program = installed(tmp_path / "venv", "--no-deps", wanted)
    shutil.rmtree(source)
    # Borrow the gigabytes of dependencies. A plain path does not bring the editable install along.
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    spec = json.dumps(quick_spec(sigma=0.25))
    done = commands.run("run", "-", "--json", program=program, stdin=spec)
    assert done.returncode == 0, done.stderr
    assert {"clean", "pgd", "certified"} <= {row["metric"] for row in json.loads(done.stdout)}
    assert list(packages.glob("shiftproof/*/py.typed"))


@pytest.mark.slow
def test_an_api_host_works_without_torch(commands, source, tmp_path):
    program = installed(tmp_path / "venv", "--no-compile", source)
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))
    assert commands.run("migrate", program=program).returncode == 0
    _, url = commands.serve("api", program=program)
    assert httpx.post(f"{url}/experiments", json=quick_spec(sigma=0.25)).status_code == 202
    for path in ("datasets", "algorithms", "results?format=parquet", "readyz", "openapi.json"):
        assert httpx.get(f"{url}/{path}").status_code == 200
    assert "'.[worker]'" in commands.run("worker", program=program).stderr
