"""The default CUDA kernels beside the experimental ones, and a call that does not wait.

    python benchmarks/kernels_gpu.py

It needs a GPU. Kernel times are the profiler's. It exits 1 if neither update reaches `LEAST_SHARE`
of the copy bandwidth, or if the forward of a small batch is slower than `F.embedding_bag`.
"""

from __future__ import annotations

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from kernels_bandwidth import seconds
from torch.nn.functional import embedding_bag

import ulpwatch_kernels as kernels
from ulpwatch.engine.bench import kernel_timing

LEAST_SHARE = 0.7
FEATURES, BAG, ROUNDS = 32, 20, 9
DEVICE = torch.device("cuda")


def kernel_seconds(setup: Callable[[], Callable[[], object]], part: str = "") -> list[float]:
    """Of the kernels whose name holds `part`: the default ones, and then the experimental ones."""
    found = []
    for setting in "01":
        os.environ["ULPWATCH_KERNELS_EXPERIMENTAL"] = setting
        setup()()
        listed = kernel_timing.list_kernels(kernel_timing.record(setup, ROUNDS, DEVICE))
        found.append(sum(kernel.seconds for kernel in listed if part in kernel.name))
    del os.environ["ULPWATCH_KERNELS_EXPERIMENTAL"]
    return found


def lookups(rows: int, width: int, batch: int) -> tuple:
    tables = [(rows, width)] * FEATURES
    module = kernels.TableBatchedEmbedding(tables, optimizer="rowwise_adagrad", device=DEVICE)
    indices = torch.randint(rows, (FEATURES, batch * BAG), device=DEVICE)
    return module, indices, torch.arange(FEATURES * batch + 1, device=DEVICE) * BAG


@torch.no_grad()
def small_forward() -> float:
    """Its time when it does not wait, over that of `F.embedding_bag`."""
    module, indices, offsets = lookups(100_000, 128, 512)
    tables, flat, starts = module.table_weights(), indices.flatten(), offsets[:512]
    pairs = list(zip(indices, tables, strict=True))

    def without_waiting() -> None:
        with kernels.non_blocking():
            module(flat, offsets)

    calls = {
        "waiting": partial(module, flat, offsets),
        "not waiting": without_waiting,
        "F.embedding_bag": lambda: torch.cat(
            [embedding_bag(*x, starts, mode="sum") for x in pairs], 1
        ),
    }
    rounds = [[seconds(call, DEVICE) for call in calls.values()] for _ in range(101)]
    medians = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for name, median in medians.items():
        print(f"The forward at a batch of 512, {name}: {1e6 * median:.0f} µs")
    return medians["not waiting"] / medians["F.embedding_bag"]


def update_share(width: int) -> float:
    """An update must read the upstream gradient, and read and write each row and its momentum."""
    module, indices, offsets = lookups(500_000, width, 16_384)
    upstream = torch.randn(16_384, FEATURES * width, device=DEVICE)
    distinct = sum(len(feature.unique()) for feature in indices)
    moved = 4 * (2 * distinct * (width + 1) + upstream.numel())
    source = module.weights.detach()[: module.weights.numel() // 4]
    copy = partial(torch.empty_like(source).copy_, source)
    bandwidth = 2 * source.nbytes / kernel_seconds(lambda: copy)[0]

    def setup() -> Callable[[], object]:
        return partial(module(indices.flatten(), offsets).backward, upstream)

    shares = [moved / taken / bandwidth for taken in kernel_seconds(setup, "update_")]
    print(f"The update at width {width}: {shares[0]:.0%} and {shares[1]:.0%} of the copy bandwidth")
    show(f"The whole backward at width {width}", setup)
    return max(shares)


def show(what: str, setup: Callable[[], Callable[[], object]]) -> None:
    default, experimental = (1e6 * taken for taken in kernel_seconds(setup))
    print(f"{what}: {default:.1f} and {experimental:.1f} µs")


def main() -> int:
    if not torch.cuda.is_available():
        print(f"torch {torch.__version__} sees no GPU", file=sys.stderr)
        return 2
    ratio = small_forward()  # Before the profiler has run.
    print("\nThe default kernels, and the experimental ones:")
    shares = [update_share(width) for width in (32, 128)]
    lengths = torch.randint(2 * BAG, (FEATURES, 16_384), device=DEVICE)
    sparse = torch.randperm(FEATURES, device=DEVICE), lengths, lengths.new_ones(int(lengths.sum()))
    show("complete_cumsum", lambda: partial(kernels.complete_cumsum, lengths.flatten()))
    show("permute_2d_sparse_data", lambda: partial(kernels.permute_2d_sparse_data, *sparse))
    print(f"\nThe forward takes {ratio:.2f}× the time, and the update reaches {min(shares):.0%}")
    return 0 if ratio <= 1 and min(shares) >= LEAST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
