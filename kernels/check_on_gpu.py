"""Builds the package on a GPU machine, checks it, times it, and prints a table.

    python kernels/check_on_gpu.py [--logs DIR]

It needs torch, pip, setuptools and the CUDA toolkit, and no network. It installs nothing into the
environment. It exits 0 if every step passed, 1 if one failed or lacked its tool, and 2 if there is
no GPU.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    env: dict[str, str]
    shows_output: bool = False


def plan(device: str, site: Path) -> list[Step]:
    """The build comes first."""
    python, gpu = sys.executable, device == "cuda"
    build_env = {"ULPWATCH_KERNELS_CUDA": str(int(gpu))}
    if gpu:
        build_env["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    pip = [python, "-m", "pip", "install", "-v", "--no-build-isolation", "--no-deps", "--no-index"]
    env = {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "harness")])}
    on_device = ["--device", device]
    check = [python, "-m", "ulpwatch", "check", *on_device]
    steps = [
        Step("build", [*pip, "--target", str(site), str(ROOT / "kernels")], build_env),
        Step("suite", check, env),
    ]
    if find_spec("pytest"):  # Adds the tests of bad input, which the suite does not have.
        steps.append(Step("tests", [python, "-m", "pytest", "-q", "tests/kernels/ops"], env))

    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer")
    for tool in ("memcheck", "racecheck", "synccheck") if gpu else ():
        command = [sanitizer, "--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
        command += ["--kernel-name", "kns=ulpwatch", *check, "--mode", "eager"]
        # Torch's allocator hands out parts of large blocks, which would hide an overrun.
        uncached = {**env, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        steps.append(Step(f"compute-sanitizer {tool}", command, uncached))

    for name in ("bandwidth", "embedding"):
        command = [python, f"benchmarks/kernels_{name}.py", *on_device]
        steps.append(Step(f"{name} benchmark", command, env, shows_output=True))
    return steps


def run(step: Step, logs: Path) -> tuple[bool, str]:
    """Whether the step passed, and its row of the table."""
    print(f"{step.name}...", file=sys.stderr, flush=True)
    if not shutil.which(step.command[0]):
        return False, f"| {step.name} | NOT RUN | 0 | there is no {step.command[0]} |"
    log, start = logs / f"{step.name.replace(' ', '-')}.log", time.monotonic()
    with log.open("w") as file:
        env = {**os.environ, **step.env}
        code = subprocess.call(step.command, cwd=ROOT, env=env, stdout=file, stderr=file)
    lines = log.read_text(errors="replace").strip().splitlines() or [""]
    if code or step.shows_output:
        print("\n".join(lines[-40:]), end="\n\n", flush=True)
    outcome = "FAIL" if code else "pass"
    return not code, f"| {step.name} | {outcome} | {time.monotonic() - start:.0f} | {lines[-1]} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=Path, help="where to keep each step's output")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses without a GPU"
    )
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print(f"torch {torch.__version__} sees no GPU", file=sys.stderr)
        return 2
    logs = options.logs or Path(tempfile.mkdtemp(prefix="ulpwatch-gpu-"))
    logs.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as site:
        build, *rest = plan(options.device, Path(site))
        outcomes = [run(build, logs)]
        if outcomes[0][0]:
            outcomes += [run(step, logs) for step in rest]

    where = torch.cuda.get_device_name() if options.device == "cuda" else "CPU rehearsal, no GPU"
    print(f"{where}; torch {torch.__version__}; logs in {logs}\n")
    print("| Step | Result | Seconds | Last line |\n|---|---|--:|---|")
    print("\n".join(row for _, row in outcomes))
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
