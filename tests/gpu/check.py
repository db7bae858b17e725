"""Run the GPU's tests and the benchmarks, with only `core`'s libraries and no network."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIBRARIES = ("torch", "torchvision", "timm", "safetensors", "scipy", "sklearn", "pyautoattack")
BENCH = ["-m", "shiftproof.benchmarks.methods"]
TESTS = ["-m", "unittest", "--verbose"]
# Each part's share of the time. What one leaves goes to those after it.
PARTS = {
    "certify": (1, [*BENCH, "certify", "--case", "trained"]),
    "attack": (2, [*BENCH, "attack", "--case", "at"]),
    "onnx": (1, [*BENCH, "onnx", "--case", "resnet18", "--case", "vit_b_32"]),
    "train": (7, [*BENCH, "train"]),
    "accuracy": (2, [*BENCH, "train", "--case", "resnet18_at_accuracy"]),
    "study": (4, [*BENCH, "study"]),
    "rules": (0.5, [*TESTS, "test_device_rules"]),
    "formats": (1, [*TESTS, "test_formats"]),
    "evaluations": (3, [*TESTS, "test_evaluations"]),
    "training": (6, [*TESTS, "test_on_device"]),
}


def run(arguments, environment, output, seconds):
    with output.open("w") as file:
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, env=environment, stdout=file, process_group=0) as process:
            try:
                return "failed" if process.wait(seconds) else "passed"
            except subprocess.TimeoutExpired:
                return "ran out of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all of them together")
    parser.add_argument("--rehearse", action="store_true", help="go on without a GPU")
    parser.add_argument("--out", type=Path, default=Path("gpu-figures"), help="for the figures")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}. Choose from: {', '.join(PARTS)}.")
    deadline = time.monotonic() + 60 * asked.minutes
    if missing := [name for name in LIBRARIES if not find_spec(name)]:
        parser.error(f"{', '.join(missing)} is missing. Install the `worker` extra's libraries.")
    probe = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    # A rehearsal's tests are on the mock device, and its benchmarks on the CPU.
    device = "mock" if asked.rehearse else "cuda"
    if not asked.rehearse and subprocess.run(probe, check=False).returncode:
        parser.error("torch finds no GPU. Check nvidia-smi, or add --rehearse to do without.")

    asked.out.mkdir(parents=True, exist_ok=True)
    waiting, outcomes = [name for name in PARTS if name in (asked.parts or PARTS)], []
    with tempfile.TemporaryDirectory() as scratch:
        folders = HERE.parents[1] / ".typing", HERE.parent, HERE
        paths = [*map(str, folders), os.environ.get("PYTHONPATH")]
        own = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "TMPDIR": scratch}
        own |= {"HF_HUB_OFFLINE": "1", "TEST_DEVICE": device}
        environment = os.environ | own | ({"CUDA_VISIBLE_DEVICES": ""} if asked.rehearse else {})
        for at, name in enumerate(waiting):
            (share, arguments), start = PARTS[name], time.monotonic()
            seconds = (deadline - start) * share / sum(PARTS[each][0] for each in waiting[at:])
            output = asked.out / f"{name}.jsonl"
            outcomes.append(run(arguments, environment, output, seconds))
            print(output.read_text(), end="")
            print(f"{name} {outcomes[-1]} after {time.monotonic() - start:.0f} s", flush=True)
    sys.exit(set(outcomes) != {"passed"})


if __name__ == "__main__":
    main()
