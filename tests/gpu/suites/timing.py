"""A kernel of 4 µs on an H100, whose changed side does 5% more work, or none."""

import torch
from _launchers import CHANGED, op

from ulpwatch import Case, benchmark

OPS = {percent: op(f"more_{percent}", "steps", 1000 + 10 * percent * CHANGED) for percent in (0, 5)}


@benchmark(percent=list(OPS), trial=range(20))
def short_kernel(percent, trial):
    return Case(OPS[percent], lambda x: 2 * x, (torch.randn(64, 1024),), device="cuda")
