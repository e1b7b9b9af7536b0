"""The embedding forward's share of the device's copy bandwidth, on tables far larger than cache.

    python benchmarks/kernels_bandwidth.py [--device D] [--gib G] [--batch B]

A copy counts the bytes that it reads and writes. So does the forward: rows, indices, offsets and
output. On a GPU it exits 1 if the usual shape, the first, is under `LEAST_SHARE`.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch

from ulpwatch_kernels import TableBatchedEmbedding

LEAST_SHARE = 0.8
FEATURES, BAG, ROUNDS = 32, 20, 15
SHAPES = [(128, torch.float32), (32, torch.float32), (256, torch.float32), (128, torch.float16)]


def seconds(call: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    wait(device)
    start = time.perf_counter()
    call()
    wait(device)
    return time.perf_counter() - start


@torch.no_grad()
def bandwidths(
    width: int, dtype: torch.dtype, table_bytes: int, batch: int, device: torch.device
) -> tuple[float, float]:
    """Bytes per second of the forward and of a copy, timed in alternation."""
    rows = table_bytes // (FEATURES * width * dtype.itemsize)
    module = TableBatchedEmbedding([(rows, width)] * FEATURES, dtype=dtype, device=device)
    offsets = torch.arange(FEATURES * batch + 1, device=device) * BAG
    source = module.weights[: module.weights.numel() // 4]
    copy = torch.zeros_like(source)
    forward_times, copy_times = [], []
    for _ in range(ROUNDS + 2):
        indices = torch.randint(rows, (FEATURES * batch * BAG,), device=device)
        forward_times.append(seconds(lambda i=indices: module(i, offsets), device))
        copy_times.append(seconds(lambda: copy.copy_(source), device))
    moved = (len(indices) + FEATURES * batch) * width * dtype.itemsize
    moved += indices.nbytes + offsets.nbytes
    return (
        moved / statistics.median(forward_times[2:]),
        2 * source.nbytes / statistics.median(copy_times[2:]),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--gib", type=float, help="size of the tables (GPU: 8, CPU: 1.5)")
    parser.add_argument("--batch", type=int, help="bags per feature (GPU: 16384, CPU: 512)")
    options = parser.parse_args()
    gpu = options.device.type == "cuda"
    if gpu and not torch.cuda.is_available():
        parser.error("there is no GPU; pass --device cpu to measure the CPU")
    table_bytes = int((options.gib or (8 if gpu else 1.5)) * 2**30)
    batch = options.batch or (16384 if gpu else 512)

    print("| Width | Dtype | Forward, GB/s | Copy, GB/s | Share |\n|--:|---|--:|--:|--:|")
    shares = []
    for width, dtype in SHAPES:
        forward, copy = bandwidths(width, dtype, table_bytes, batch, options.device)
        shares.append(forward / copy)
        print(f"| {width} | {dtype} | {forward / 1e9:.1f} | {copy / 1e9:.1f} | {shares[-1]:.0%} |")
    print(
        f"\n{shares[0]:.0%} of copy bandwidth"
        + (f" (it fails under {LEAST_SHARE:.0%})" if gpu else "")
    )
    return 1 if gpu and shares[0] < LEAST_SHARE else 0


if __name__ == "__main__":
    sys.exit(main())
