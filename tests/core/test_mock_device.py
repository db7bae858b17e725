"""The GPU's tests, run on the mock device. It cannot be removed, so they get a process."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
CHECK = TESTS / "gpu" / "check.py"
PARTS = runpy.run_path(str(CHECK))["PARTS"]
# Each part of the check that runs tests, and their module.
MODULES = {name: command[-1] for name, (_, command) in PARTS.items() if "unittest" in command}


def output_of(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_check_runs_every_file_of_tests():
    assert set(MODULES.values()) == {path.stem for path in CHECK.parent.glob("test_*.py")}


@pytest.mark.slow
@pytest.mark.parametrize("part", MODULES)
def test_the_gpus_check_passes_on_the_mock_device(part, tmp_path):
    output = output_of(CHECK, part, "--rehearse", "--minutes", 30, "--out", tmp_path)
    assert "... ok" in output
    assert set(re.findall(r"skipped '(.*)'", output)) <= {"needs CUDA itself"}


@pytest.mark.slow
def test_a_workers_runs_pass_on_the_mock_device(tmp_path):
    tests = TESTS / "worker" / "executor" / "test_second_device.py"
    options = "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "runs"
    output = output_of("-m", "pytest", *options, tests, TEST_DEVICE="mock", PYTEST_ADDOPTS="")
    assert re.search(r"\d+ passed", output)
    assert "skipped" not in output
