"""This host's GPUs, by asking the driver, since torch takes seconds to import."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile

from shiftproof.core.errors import ShiftproofError, cpu_cure
from shiftproof.worker.processes import nvidia_smi

CPU = "cpu"
_CARD = re.compile(r"^GPU (\d+): .*\(UUID: (GPU-[^)]+)\)(.*(?:\n[ \t]+MIG .*)*)", re.MULTILINE)
_INSTANCE = re.compile(r"\(UUID: (MIG-[^)]+)\)")
# CUDA reads its variable up to the first entry of another form, such as -1.
_ENTRY = re.compile(r"\d+|(?:GPU|MIG)-.+")


def devices(wanted: str = "auto") -> dict[str, str | None]:
    """Return each usable device's lasting name, and the CUDA_VISIBLE_DEVICES that picks it.

    That is its UUID. A number means what it does to nvidia-smi and to SLURM, whereas CUDA would
    count the fastest card first. A card that is partitioned with MIG stands for its instances.
    """
    if wanted == CPU:
        return {CPU: ""}
    if (listed := nvidia_smi("-L")) is None:
        raise ShiftproofError(f"nvidia-smi does not answer. Mend the driver, or {cpu_cure()}.")
    numbered: dict[str, str] = {}
    parts: dict[str, list[str]] = {}
    for number, card, below in _CARD.findall(listed):
        instances = _INSTANCE.findall(below)
        numbered[number] = card
        parts |= {card: instances or [card]} | {each: [each] for each in instances}
    if not numbered:
        return {CPU: None}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(numbered)).replace(",", " ").split()
    chosen = [numbered.get(entry, entry) for entry in takewhile(_ENTRY.fullmatch, visible)]
    return {uuid: uuid for entry in chosen for uuid in _resolve(entry, parts)} or {CPU: None}


def _resolve(entry: str, parts: Mapping[str, list[str]]) -> list[str]:
    """Return the devices that a UUID, or the start of one, names. CUDA judges an unknown one."""
    matches = [uuid for uuid in parts if uuid.startswith(entry)]
    return parts[matches[0]] if len(matches) == 1 else [entry]
