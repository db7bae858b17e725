"""Tell whether the driver or the card is too old for the installed build of torch."""

import os
import re

import torch

from shiftproof.core.errors import cure
from shiftproof.worker.processes import nvidia_smi

# By CUDA's major version, from NVIDIA's compatibility table.
_OLDEST_DRIVER = {"12": 525, "13": 580}
_OLDER_BUILD = cure(
    "install torch's CUDA 12.6 build",
    compose="run a worker outside Docker, on torch's CUDA 12.6 build",
)


def incompatibility() -> str | None:
    """Return the cause and the cure, if the age of the card or the driver explains a failure."""
    if torch.version.cuda is None:
        return None
    return _old_card(torch.version.cuda) or _old_driver(torch.version.cuda)


def _old_card(cuda: str) -> str | None:
    own = re.escape(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    card = re.search(rf"^{own}, (.+), (\d+)\.(\d)$", _query("uuid,name,compute_cap"), re.MULTILINE)
    built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(map(int, built_for), default=0)
    if not card or int(card[2] + card[3]) >= oldest:
        return None
    return (
        f"{card[1]} has compute capability {card[2]}.{card[3]}, and torch's CUDA {cuda} build "
        f"needs {oldest / 10} or later. Leave the card out of CUDA_VISIBLE_DEVICES, or "
        f"{_OLDER_BUILD}."
    )


def _old_driver(cuda: str) -> str | None:
    driver = re.search(r"^(\d+)\.[\d.]+$", _query("driver_version"), re.MULTILINE)
    oldest = _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if not driver or int(driver[1]) >= oldest:
        return None
    other_cure = f", or {_OLDER_BUILD}" if int(driver[1]) >= _OLDEST_DRIVER["12"] else ""
    return (
        f"The NVIDIA driver is {driver[0]}, and torch's CUDA {cuda} build needs {oldest} or later. "
        f"Upgrade the driver{other_cure}."
    )


def _query(fields: str) -> str:
    return nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader") or ""
