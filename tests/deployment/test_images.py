"""The Dockerfile's own install and start commands, in a new virtual environment with no Docker."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from support.processes import ROOT, answers, eventually, free_port
from support.samples import quick_spec

pytestmark = [pytest.mark.long, pytest.mark.slow]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
STAGES = dict(re.findall(r"(?ms)^FROM \S+ AS (\w+)\n(.*?)(?=^FROM|\Z)", DOCKERFILE))
# Root's own Python may be in a folder that no other user can read.
SYSTEM_PYTHON = os.geteuid() == 0 and shutil.which("python3.11", path="/usr/bin")
IMPORT_ALL = """
import importlib, pkgutil
for folder in ("api", "cli", "client", "reporting", "spec", "store"):
    package = importlib.import_module(f"shiftproof.{folder}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
"""


class Image:
    """A folder in place of the image's root. Under root, its commands run as the image's user."""

    def __init__(self, root, target):
        self._root, self._port = root, free_port()
        self._stages = STAGES["base"] + STAGES[target]
        self.url = f"http://127.0.0.1:{self._port}"
        self._build()
        (user,) = re.findall(r"useradd --uid (\d+)", self._stages)
        owner = {"user": int(user), "group": int(user)} if SYSTEM_PYTHON else {}
        for name in ("state", "data", "home"):
            (root / name).mkdir()
            if owner:
                shutil.chown(root / name, **owner)
        lines = " ".join(re.findall(r"(?m)^ENV (.+)", self._stages))
        variables = dict(pair.split("=") for pair in self._local(lines).split())
        variables |= {"PATH": f"{root}/venv/bin", "HOME": f"{root}/home", "OMP_NUM_THREADS": "1"}
        self._options = {"env": variables, "cwd": "/", "text": True, **owner}

    def run(self, *command):
        return subprocess.check_output(command, timeout=400, **self._options)

    def start(self, target):
        (command,) = re.findall(r"(?m)^CMD (.+)", STAGES[target])
        return subprocess.Popen(json.loads(self._local(command)), **self._options)

    def _build(self):
        (source := self._root / "source").mkdir()
        for name in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()):
            subprocess.run(["cp", "-R", ROOT / name, source], check=True)
        for copied, folder in re.findall(r"(?m)^COPY (\S+) (\S+)", self._stages):
            Path(self._local(folder)).mkdir(exist_ok=True)
            shutil.copy(source / copied, self._local(folder))
        create = [SYSTEM_PYTHON or sys.executable, "-m", "venv", "--without-pip"]
        subprocess.run([*create, self._root / "venv"], check=True)
        pip = f"{sys.executable} -m pip --quiet --python {self._root}/venv/bin/python"
        # The image has no pip settings, and a constraint with no hash would be refused.
        variables = os.environ | {"PIP_CONSTRAINT": os.devnull, "PYTHONPATH": ""}
        steps = re.findall(r"(?m)^RUN (?:--mount\S+ )?pip (.+)", STAGES["wheel"] + self._stages)
        for step in (*map(self._local, steps), "check"):
            subprocess.run(f"{pip} {step}", shell=True, check=True, cwd=source, env=variables)
        shutil.rmtree(source)

    def _local(self, text):
        text = text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(self._port))
        return re.sub(r"(?<!\w)/(?=wheel|requirements|state|data)", f"{self._root}/", text)


# The worker's takes 6 GB.
@pytest.mark.parametrize("target", ["api", pytest.param("worker", marks=pytest.mark.measurement)])
def test_an_image_installs_from_its_lock_and_does_its_job(target):
    with ExitStack() as stack:
        (root := Path(stack.enter_context(TemporaryDirectory()))).chmod(0o755)
        image = Image(root, target)
        assert bool(list(root.glob("venv/lib/*/site-packages/torch"))) == (target == "worker")
        image.run("python", "-c", IMPORT_ALL)
        image.run("shiftproof", "migrate")
        token = image.run("shiftproof", "token", "create", "me").strip()
        for part in {"api", target}:
            stack.callback(stack.enter_context(image.start(part)).terminate)
        eventually(lambda: answers(f"{image.url}/readyz"))
        headers = {"Authorization": f"Bearer {token}"}
        api = stack.enter_context(httpx.Client(base_url=image.url, headers=headers, timeout=120))
        spec = quick_spec(sigma=0.25, train={"image_size": 12})
        path = api.post("/experiments", json=spec).headers["Location"]
        if target == "worker":
            eventually(lambda: api.get(path).json()["status"] not in ("queued", "running"))
            assert api.get(path).json()["status"] == "succeeded"
            assert "<svg" in api.get(f"{path}/report").text
        for page in ("/datasets", "/results?format=parquet", f"{path}/report", "/docs"):
            assert api.get(page).status_code == 200
