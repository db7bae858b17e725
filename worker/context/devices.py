"""The device that a child works on."""

import gc
import logging
import platform
import shutil
from functools import cache
from typing import Any

import torch

from shiftproof.core.errors import ShiftproofError, cpu_cure

log = logging.getLogger(__name__)


@cache
def choose_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def require_device(wanted: str) -> str:
    """Return the device's name, once it has been seen to compute."""
    if choose_device().type == "cuda":
        torch.ones(1, device="cuda").sum().item()
        return torch.cuda.get_device_name()
    cause = (
        f"torch {torch.__version__} can use no GPU here. Check nvidia-smi, the driver's version "
        "and CUDA_VISIBLE_DEVICES"
    )
    if wanted == "cuda":
        raise ShiftproofError(f"{cause}, or {cpu_cure()}.")
    if wanted == "auto" and shutil.which("nvidia-smi"):
        log.warning("Using the CPU: %s.", cause)
    return "cpu"


def describe_device() -> dict[str, Any]:
    if choose_device().type == "cuda":
        libraries = {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
        return {"type": "cuda", "name": torch.cuda.get_device_name(), **libraries}
    name = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {"type": "cpu", "name": name, "threads": torch.get_num_threads()}


def others_hold_the_gpu() -> bool:
    if choose_device().type != "cuda":
        return False
    try:
        free, total = torch.cuda.mem_get_info()
    except RuntimeError:  # it cannot even say
        return False
    return total - free - torch.cuda.memory_reserved() > total / 2


def release_memory() -> None:
    """Leave the device to its other users until the next run."""
    gc.collect()
    torch.cuda.empty_cache()
