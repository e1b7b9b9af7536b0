"""Scores paired timing on identical code and on planted slowdowns, beside a noisy neighbour.

    python benchmarks/paired_timing.py [--runs N] [--idle]

The peer is what a tracker that only receives numbers can do: compare one run's median with the
other's, taken at another moment. It exits 1 for over 1% of false alarms, or if it finds under 90%
of the larger slowdowns. `docs/internals.md` has the method.

With `--idle` there is no neighbour and no slowdown of 5%, and it also exits 1 unless 90% of the
pairings of equally fast code end as `same`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path

from ulpwatch.project.discovery import Checkout, find_rival
from ulpwatch.project.selection import Selection
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.confirm import request_for
from ulpwatch.verdict.paired_stats import THRESHOLD

MOST_FALSE_ALARMS, FEWEST_FOUND, FEWEST_SAME = 0.01, 0.90, 0.90

# A call makes 20 passes of its kernel. A slowdown is planted as one or two passes more.
SUITE = """
import torch
import torch.nn.functional as F
from ulpwatch import Case, benchmark

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x**3

KERNELS = {
    "matmul": (lambda x: x @ x, (160, 160)),
    "softmax": (lambda x: x.softmax(-1), (128, 512)),
    "sum": (lambda x: x.sum(0), (1024, 1024)),
    "layer_norm": (lambda x: F.layer_norm(x, x.shape[1:]), (256, 512)),
    "sort": (lambda x: x.sort().values, (16, 128)),
    "cube": (Cube.apply, (4, 256)),  # Nearly all of its time is Python's.
}

@benchmark(kernel=list(KERNELS), scale=[1, 2], percent=PERCENTS)
def passes(kernel, scale, percent):
    once, (rows, columns) = KERNELS[kernel]
    count = 20 + (percent // 5 if PLANTED else 0)

    def op(x):
        for _ in range(count):
            result = once(x)
        return result

    shape = (rows * scale, columns * scale if kernel == "matmul" else columns)
    return Case(op, once, (torch.randn(shape),))
"""

# Bursts of arithmetic and of memory traffic, from 10 ms to 3 s long, with pauses a third as long.
NEIGHBOUR = """
import os, random, time
parent, block = os.getppid(), bytearray(64 << 20)
while os.getppid() == parent:
    until, copies = time.monotonic() + 0.01 * 300 ** random.random(), random.random() < 0.5
    while time.monotonic() < until:
        bytes(block) if copies else sum(range(100_000))
    time.sleep(0.01 * 300 ** random.random() / 3)
"""


@contextmanager
def neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def checkout(root: Path, planted: bool, percents: list[int]) -> Checkout:
    root.mkdir()
    (root / "ulpwatch.toml").write_text('suites = ["suite.py"]\nbuild = []\nmodes = ["eager"]\n')
    (root / "suite.py").write_text(f"PLANTED = {planted}\nPERCENTS = {percents}\n{SUITE}")
    return find_rival(root, None)


def one_run(new: Checkout, old: Checkout, seed: int) -> Counter[tuple[int, str]]:
    """Counts verdicts by the planted percentage."""
    options, counts = Options(device="cpu", seed=seed), Counter[tuple[int, str]]()
    after, before = (run_session(p, Selection(("benchmark",)), options) for p in (new, old))
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        answer = run_rematch(new, old, request_for(after, before), options)
    if answer.problems or not answer.speeds or len(answer.speeds) != len(after.results):
        sys.exit(f"not everything was timed: {[*after.errors, *answer.problems]}")
    paces = {speed.key: speed.paired.pace for speed in answer.speeds}
    for ours, theirs in zip(after.results, before.results, strict=True):
        percent = int(str(ours.params["percent"]))
        ratio = ours.timings["forward"].median / theirs.timings["forward"].median
        counts.update([(percent, "all"), (percent, paces[ours.key])])
        counts[percent, "unpaired"] += ratio >= THRESHOLD
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, help="of 12 pairings of each kind (10, or 2 if idle)")
    parser.add_argument("--idle", action="store_true", help="with no noisy neighbour")
    arguments = parser.parse_args()
    idle, percents = arguments.idle, [0, 10] if arguments.idle else [0, 5, 10]
    runs = (2 if idle else 10) if arguments.runs is None else arguments.runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    counts = Counter[tuple[int, str]]()
    with tempfile.TemporaryDirectory() as folder, nullcontext() if idle else neighbour():
        new, old = (
            checkout(Path(folder, side), side == "new", percents) for side in ("new", "old")
        )
        for seed in range(runs):
            counts += one_run(new, old, seed)
            so_far = ", ".join(f"{p}%: {counts[p, 'slower']}/{counts[p, 'all']}" for p in percents)
            print(f"run {seed + 1}, called slower so far: {so_far}", file=sys.stderr, flush=True)

    print("| Planted | Slower | Same | Faster | Inconclusive | Slower by 3%, unpaired |")
    print("|---|--:|--:|--:|--:|--:|")
    for percent in percents:
        words = ("slower", "same", "faster", "inconclusive", "unpaired")
        cells = " | ".join(str(counts[percent, word]) for word in words)
        print(f"| {percent}%, {counts[percent, 'all']} times | {cells} |")
    calm = counts[0, "slower"] <= MOST_FALSE_ALARMS * counts[0, "all"]
    found = counts[10, "slower"] >= FEWEST_FOUND * counts[10, "all"]
    decided = not idle or counts[0, "same"] >= FEWEST_SAME * counts[0, "all"]
    return 0 if calm and found and decided else 1


if __name__ == "__main__":
    sys.exit(main())
