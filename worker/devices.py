"""The device that a run works on."""

import logging
import shutil
from functools import cache

import torch

log = logging.getLogger(__name__)


@cache
def choose_device() -> torch.device:
    if torch.cuda.is_available():
        log.info("Using %s", torch.cuda.get_device_name())
        return torch.device("cuda")
    if shutil.which("nvidia-smi"):
        log.warning(
            "Using the CPU: torch %s can use no GPU here. Check the driver's version and "
            "CUDA_VISIBLE_DEVICES.",
            torch.__version__,
        )
    return torch.device("cpu")
