"""Times `ulpwatch check`: beside an earlier commit, with failures, and on large tensors.

    python benchmarks/checking.py [--only catalogue|failures|size] [--beside COMMIT]

Each part starts with empty caches, and prints ratios from this one run. It exits 1 if one of them
passes its limit below.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

REPOSITORY = Path(__file__).resolve().parents[1]
CATALOGUE = REPOSITORY / "tests/harness/catalogue"
LEAST_WITHOUT_EXPLORING, LEAST_BY_DEFAULT, MOST_WITH_FAILURES, MOST_GROWTH = 2.5, 1.0, 2.0, 12.0

SUITE = """
import os, torch
from ulpwatch import Case, check

@torch.library.custom_op("benchmark::silu", mutates_args=())
def silu(x: torch.Tensor, scale: float) -> torch.Tensor:
    return torch.nn.functional.silu(x) * scale

def backward(ctx, upstream):
    return torch.ops.aten.silu_backward(upstream, *ctx.saved_tensors), None

silu.register_fake(lambda x, scale: torch.empty_like(x))
silu.register_autograd(
    backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0])
)

def plain(x):
    return (x.float() * x.float().sigmoid()).to(x.dtype)

@check(number=range(30))
def small(number):
    scale = 1.01 if number % 2 and os.environ.get("FAULTS") else 1.0
    x = torch.randn(64, 200 + number, requires_grad=True)
    return Case(lambda x: silu(x, scale), plain, (x,))

@check(rows=[410, 4096])
def large(rows):
    x = torch.randn(rows, 4096, dtype=torch.bfloat16, requires_grad=True)
    return Case(torch.nn.functional.silu, plain, (x,))
"""


class Run(NamedTuple):
    seconds: float
    gib: float
    results: list[dict]


def check(harness: Path, cwd: Path, folder: Path, *flags: object, **env: str) -> Run:
    """Its report is `folder / "report.json"`, and its caches are in that folder too."""
    folder.mkdir(exist_ok=True)
    report, peak = folder / "report.json", 0
    env |= {"PYTHONPATH": str(harness), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "ulpwatch", "check", "--mode=eager", *map(str, flags)]
    quiet, started = subprocess.DEVNULL, time.perf_counter()
    with psutil.Popen(
        [*command, "--json", report], cwd=cwd, env=os.environ | env, stdout=quiet, stderr=quiet
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max([peak, *(x.memory_info().rss for x in process.children(recursive=True))])
            time.sleep(0.2)
    seconds = time.perf_counter() - started
    if process.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return Run(seconds, peak / 2**30, json.loads(report.read_text())["results"])


def flagged(run: Run) -> set[str]:
    return {result["check"] for result in run.results if result["change"] == "regressed"}


def catalogue(folder: Path, beside: str) -> bool:
    """The baseline is made first, as it would be, and only the run against it is timed."""
    archive = subprocess.check_output(["git", "archive", beside, "harness"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    sides = {
        beside: (folder / "harness", ()),
        "--explore off": (REPOSITORY / "harness", ("--explore=off",)),
        "by default": (REPOSITORY / "harness", ()),
    }
    runs = []
    for number, (name, (harness, flags)) in enumerate(sides.items()):
        own = folder / str(number)
        first = check(harness, CATALOGUE, own, *flags)
        baseline = (own / "report.json").rename(own / "baseline.json")
        run = check(harness, CATALOGUE, own, *flags, "--baseline", baseline, CATALOGUE_SIDE="after")
        runs.append(run)
        print(
            f"{name}: {first.seconds:.0f} s for the baseline, and {run.seconds:.0f} s against it "
            f"({runs[0].seconds / run.seconds:.2f}× as fast), with {len(flagged(run))} flagged",
            flush=True,
        )
    old, off, default = runs
    least = LEAST_WITHOUT_EXPLORING * off.seconds, LEAST_BY_DEFAULT * default.seconds
    return old.seconds >= max(least) and flagged(old) <= flagged(off)


def failures(folder: Path, _: str) -> bool:
    (folder / "suite.py").write_text(SUITE)
    flags = ("suite.py", "-k", "small", "--explore=off")
    runs = [
        check(REPOSITORY / "harness", folder, folder / f"run{faults}", *flags, FAULTS=faults)
        for faults in ("", "1")
    ]
    assert [sum(r["status"] != "pass" for r in run.results) for run in runs] == [0, 15]
    ratio = runs[1].seconds / runs[0].seconds
    print(f"30 cases take {runs[0].seconds:.0f} s, and {ratio:.2f}× that when 15 fail", flush=True)
    return ratio <= MOST_WITH_FAILURES


def size(folder: Path, _: str) -> bool:
    (folder / "suite.py").write_text(SUITE)
    runs = []
    for rows in (410, 4096):
        flags = ("suite.py", f"--case=large[rows={rows}]", "--memory-limit=4")
        runs.append(run := check(REPOSITORY / "harness", folder, folder / str(rows), *flags))
        [result] = run.results
        print(
            f"silu on {rows} by 4096 in bf16: {result['status']} in {result['seconds']:.0f} s and "
            f"{run.gib:.1f} GiB, with {len(result['derived'])} derived inputs",
            flush=True,
        )
    small, large = (run.results[0] for run in runs)
    growth = large["seconds"] / small["seconds"]
    print(f"Ten times the elements take {growth:.1f}× the time")
    return small["status"] == large["status"] == "pass" and growth <= MOST_GROWTH


def main() -> int:
    parts = {part.__name__: part for part in (catalogue, failures, size)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--beside", default="cc477ec", metavar="COMMIT")
    options = parser.parse_args()
    met = True
    for name in [options.only] if options.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            met &= parts[name](Path(folder), options.beside)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
