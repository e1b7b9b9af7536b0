"""Runs all that needs a GPU: the kernels' suite, tests and benchmarks, and ulpwatch's GPU tests.

    python kernels/check_on_gpu.py [--logs DIR]

It needs torch, pip, setuptools, pytest and the CUDA toolkit, and no network. It installs nothing
into the environment. It exits 0 if every step passed, 1 if one failed or lacked its tool, and 2 if
there is no GPU.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    env: dict[str, str]
    is_timed: bool = False


def plan(device: str, site: Path) -> list[Step]:
    """The build comes first. The steps that are not timed then run side by side."""
    python, gpu = sys.executable, device == "cuda"
    build_env = {"ULPWATCH_KERNELS_CUDA": str(int(gpu))}
    if gpu:
        build_env["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    pip = [python, "-m", "pip", "install", "-v", "--no-build-isolation", "--no-deps", "--no-index"]
    env = {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "harness")])}
    on_device = ["--device", device]
    pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    steps = [
        Step("build", [*pip, "--target", str(site), str(ROOT / "kernels")], build_env),
        Step("suite", [python, "-m", "ulpwatch", "check", *on_device, "--explore=off"], env),
        Step("tests", [*pytest, "tests/kernels/ops"], env),
    ]
    for file in sorted(ROOT.glob("tests/gpu/test_*.py")) if gpu else ():
        steps.append(Step(file.stem.replace("_", " "), [*pytest, str(file)], env))

    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer")
    for tool in ("memcheck", "racecheck", "synccheck") if gpu else ():
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1"]
        command += ["--kernel-name", "kns=ulpwatch", *pytest, "tests/kernels/ops"]
        # Torch's allocator hands out parts of large blocks, which would hide an overrun. Without
        # it, no graph can be captured.
        command += ["-k", "not cpu and not replayed_from_a_graph"]
        uncached = {**env, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        steps.append(Step(f"compute-sanitizer {tool}", command, uncached))

    other = ["benchmarks/kernels_gpu.py"] if gpu else ["benchmarks/kernels_embedding.py"]
    for script in (["benchmarks/kernels_bandwidth.py", *on_device], other):
        steps.append(Step(Path(script[0]).stem, [python, *script], env, is_timed=True))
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
    if code or step.is_timed:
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
            with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
                outcomes += pool.map(
                    lambda step: run(step, logs), (s for s in rest if not s.is_timed)
                )
            outcomes += [run(step, logs) for step in rest if step.is_timed]

    where = torch.cuda.get_device_name() if options.device == "cuda" else "CPU rehearsal, no GPU"
    print(f"{where}; torch {torch.__version__}; logs in {logs}\n")
    print("| Step | Result | Seconds | Last line |\n|---|---|--:|---|")
    print("\n".join(row for _, row in outcomes))
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
