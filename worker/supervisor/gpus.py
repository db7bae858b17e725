"""This host's GPUs, by asking the driver, since torch takes seconds to import."""

import os
import re
import subprocess

from shiftproof.core.errors import ShiftproofError

CPU = "cpu"


def devices(wanted: str = "auto") -> dict[str, str | None]:
    """Return each usable device's lasting name, and the CUDA_VISIBLE_DEVICES that picks it."""
    if wanted == CPU:
        return {CPU: ""}
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        # With one faulty GPU it lists the others, and still exits with an error.
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60).stdout
    except OSError:
        return {CPU: None}
    except subprocess.TimeoutExpired:
        raise ShiftproofError(
            "nvidia-smi does not answer. Mend the driver, or set SHIFTPROOF_DEVICE=cpu."
        ) from None
    if not (gpus := re.findall(r"^GPU-\S+", listed, re.MULTILINE)):
        return {CPU: None}
    by_number = {str(number): gpu for number, gpu in enumerate(gpus)}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).replace(",", " ").split()
    return {by_number.get(name, name): name for name in visible if name != "-1"} or {CPU: None}
