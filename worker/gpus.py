"""This host's GPUs, by asking the driver, since torch takes seconds to import."""

import os
import subprocess

CPU = "cpu"


def devices(wanted: str = "auto") -> dict[str, str | None]:
    """Each usable device's lasting name, and the CUDA_VISIBLE_DEVICES that picks it."""
    if wanted == CPU:
        return {CPU: ""}
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        gpus = subprocess.check_output(query, text=True, timeout=20).split()
    except (OSError, subprocess.SubprocessError):
        return {CPU: None}
    by_number = {str(number): gpu for number, gpu in enumerate(gpus)}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).replace(",", " ").split()
    return {by_number.get(name, name): name for name in visible if name != "-1"} or {CPU: None}
