"""Which devices a worker uses, and why it cannot, with a stand-in for nvidia-smi."""

import json
import os
import re
import sys
from contextlib import suppress

import psutil
import pytest
import torch

from shiftproof.worker.executor.compatibility import incompatibility
from shiftproof.worker.supervisor.gpus import devices
from support.needs import one_database
from support.processes import descendants, eventually
from support.samples import quick_spec

# The second card has failed, and the third is partitioned.
MIXED = """\
GPU 0: NVIDIA T400 4GB (UUID: GPU-aa11)
Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error
GPU 2: NVIDIA A100-SXM4-40GB (UUID: GPU-cc11)
  MIG 3g.20gb     Device  0: (UUID: MIG-c0)
  MIG 1g.5gb      Device  1: (UUID: MIG-c1)
GPU 3: NVIDIA H100 80GB HBM3 (UUID: GPU-dd11)
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Set what it lists, and its answers to the queries about the first card and the driver."""
    (program := tmp_path / "bin" / "nvidia-smi").parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(listing=MIXED, card="NVIDIA T400 4GB, 7.5", driver="580.65.06"):
        program.write_text(
            f"#!/bin/sh\ncase $1 in\n-L) echo '{listing}';;\n"
            f"--query-gpu=uuid,name,compute_cap) echo 'GPU-aa11, {card}';;\n"
            f"--query-gpu=driver_version) echo {driver};;\nesac\nexit 15\n"
        )
        program.chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, "GPU-aa11 MIG-c0 MIG-c1 GPU-dd11"),
        ("3, 0", "GPU-dd11 GPU-aa11"),
        ("2", "MIG-c0 MIG-c1"),
        ("MIG-c1", "MIG-c1"),
        ("GPU-dd,3", "GPU-dd11"),
        ("0,-1,3", "GPU-aa11"),
        ("1", "1"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
    ],
)
def test_each_visible_card_or_instance_is_named_by_its_uuid(
    nvidia_smi, monkeypatch, visible, expected
):
    nvidia_smi()
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices() == ({uuid: uuid for uuid in expected.split()} or {"cpu": None})
    assert devices("cpu") == {"cpu": ""}


def test_with_no_driver_there_is_the_cpu(nvidia_smi, monkeypatch, tmp_path):
    nvidia_smi("Failed to initialize NVML: Unknown Error")
    assert devices() == {"cpu": None}
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices() == {"cpu": None}


@pytest.mark.parametrize(
    ("card", "driver", "said"),
    [
        ("Tesla V100, 7.0", "535.1", r"V100 has compute capability 7.0, .* needs 7.5 .*12\.6"),
        ("Tesla T4, 7.5", "570.86.15", r"is 570.86.15, .* needs 580 .* Upgrade .*12\.6"),
        ("Tesla T4, [N/A]", "470.1", r"is 470.1, .* Upgrade the driver\.$"),
        ("NVIDIA B200, 10.0", "580.65.06", r"^None$"),
    ],
)
def test_an_old_card_or_driver_is_named_with_its_cure(nvidia_smi, monkeypatch, card, driver, said):
    nvidia_smi(card=card, driver=driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aa11")
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    assert re.search(said, str(incompatibility()))


@pytest.mark.slow
@pytest.mark.skipif(
    not torch.version.cuda or torch.cuda.is_available(), reason="it needs CUDA to fail"
)
def test_the_doctor_names_an_old_driver(nvidia_smi, commands):
    nvidia_smi(driver="470.256.02")
    done = commands.run("doctor", "--json", SHIFTPROOF_DEVICE="cuda")
    (device,) = (each for each in json.loads(done.stdout) if each["check"] == "device")
    assert device["status"] == "failed"
    assert "The NVIDIA driver is 470.256.02" in device["detail"]


@pytest.mark.slow
@one_database
def test_a_worker_gives_each_gpu_a_process_and_takes_no_run_if_none_works(
    nvidia_smi, api, commands
):
    nvidia_smi()
    posted = api.post("/experiments", json=quick_spec()).headers["Location"]
    with (commands.folder / "log").open("w+") as output:
        variables = {"SHIFTPROOF_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": "3,MIG-c1"}
        worker = commands.start("worker", stderr=output, **variables)
        seen = set()

        def note_children():
            with suppress(psutil.Error, KeyError):
                children = [each for each in descendants(worker) if "-m" in each.cmdline()]
                seen.update(each.environ()["CUDA_VISIBLE_DEVICES"] for each in children)
            return worker.poll() is not None

        eventually(note_children)
        output.seek(0)
        assert "can use no GPU" in output.readlines()[-1]
    assert (worker.returncode, seen) == (1, {"GPU-dd11", "MIG-c1"})
    assert api.get(posted).json()["runs"][0]["attempt"] == 0


# Its children compute on the CPU under a GPU's name. Later ones must find a GPU, and so fail.
LOSING_ITS_GPU = """
from shiftproof.cli.main import main
from shiftproof.worker.supervisor import child_process, shutdown
shutdown.UNFIT_SECONDS = 2
receive = child_process.ChildProcess._receive
child_process.ChildProcess._receive = lambda self, kind, content: receive(
    self, kind, "NVIDIA T400" if kind == "ready" else content
)
main()
"""


@pytest.mark.slow
@one_database
def test_a_worker_that_has_lost_its_gpus_exits_to_be_started_again(nvidia_smi, api, commands):
    nvidia_smi()
    with (commands.folder / "log").open("w+") as output:
        command = ["-c", LOSING_ITS_GPU, "worker"]
        worker = commands.start(
            *command, program=sys.executable, stderr=output, CUDA_VISIBLE_DEVICES="0"
        )
        eventually(lambda: [each for each in api.get("/workers").json()["items"] if each["device"]])
        (child,) = descendants(worker)
        child.kill()
        posted = api.post("/experiments", json=quick_spec()).headers["Location"]
        assert worker.wait(240) == os.EX_TEMPFAIL
        output.seek(0)
        assert re.search("unable to take runs .* can use no GPU", output.readlines()[-1])
    assert api.get(posted).json()["runs"][0]["attempt"] == 0
