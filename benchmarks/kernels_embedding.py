"""Times table-batched embeddings beside FBGEMM and `F.embedding_bag`, in alternation.

    python benchmarks/kernels_embedding.py [-k TEXT] [--rounds N] [--device D] [--same-memory]

Every contender gets the same tables and the same batches, and its output is compared with ours
before anything is timed. On the CPU, with every shape run, it exits 1 if a speed-up is too low.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ulpwatch_kernels import TableBatchedEmbedding

BATCHES = 6  # Rotated, so that the cache is not what is measured.
WARM_UP, PATIENCE = 2, 600  # Rounds, and seconds to wait for idle cores.
LEAST_FORWARD, LEAST_STEP, FLOOR = 1.2, 1.5, 0.9


@dataclass(frozen=True)
class Shape:
    width: int = 128
    features: int = 32
    zipf: bool = False
    ragged: bool = False
    dtype: torch.dtype = torch.float32
    rows: int = 100_000
    batch: int = 512
    bag: int = 20

    def __str__(self) -> str:
        return (
            f"T={self.features} D={self.width} fp{self.dtype.itemsize * 8} "
            f"{'ragged' if self.ragged else 'fixed'} {'Zipf' if self.zipf else 'uniform'}"
        )


USUAL = [Shape(), Shape(zipf=True)]
SHAPES = [
    *USUAL,
    Shape(32),
    Shape(32, zipf=True, ragged=True),
    Shape(64, ragged=True),
    Shape(256, 16, ragged=True),
    Shape(256, 16, zipf=True),
    Shape(32, ragged=True, dtype=torch.float16),
    Shape(64, zipf=True, dtype=torch.float16),
    Shape(128, dtype=torch.float16),
    Shape(256, 16, zipf=True, ragged=True, dtype=torch.float16),
    Shape(128, 1, rows=2_000_000, batch=8192),
]


@dataclass(frozen=True)
class Batch:
    indices: Tensor
    offsets: Tensor
    by_table: list[tuple[Tensor, Tensor]]  # Cut beforehand, so `F.embedding_bag` pays nothing.


def draw_batch(shape: Shape, device: torch.device) -> Batch:
    size = (shape.features, shape.batch)
    lengths = (
        torch.randint(2 * shape.bag + 1, size) if shape.ragged else torch.full(size, shape.bag)
    )
    # Popular rows are scattered over the table, as hashed ids are.
    popularity = (torch.randperm(shape.rows) + 1.0) ** (-1.15 if shape.zipf else 0.0)
    by_table = []
    for feature in lengths:
        indices = torch.multinomial(popularity.double(), int(feature.sum()), replacement=True)
        by_table.append((indices.to(device), (feature.cumsum(0) - feature).to(device)))
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    return Batch(torch.cat([indices for indices, _ in by_table]), offsets.to(device), by_table)


def fbgemm_module(shape: Shape, ours: TableBatchedEmbedding) -> torch.nn.Module:
    from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        EmbeddingLocation,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    precision = SparseType.from_dtype(shape.dtype)
    module = SplitTableBatchedEmbeddingBagsCodegen(
        [(*table, EmbeddingLocation.HOST, ComputeDevice.CPU) for table in ours.tables],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=ours.lr,
        weights_precision=precision,
        output_dtype=precision,
        stochastic_rounding=False,
    )
    for theirs, table in zip(module.split_embedding_weights(), ours.table_weights(), strict=True):
        theirs.copy_(table)
    return module


def seconds_denied() -> float:
    """How long this process's threads have waited for a core. Zero where Linux does not say."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            total += int(path.read_text().split()[1])
    return total / 1e9


def alternate(
    contenders: dict[str, Callable[[Batch], object]], batches: list[Batch], rounds: int
) -> dict[str, float]:
    """Median milliseconds. The order rotates, and so do the batches.

    A round in which another process took a core is thrown away, whoever it favoured.
    """
    wait = torch.cuda.synchronize if batches[0].indices.is_cuda else lambda: None
    names, kept, turn = list(contenders), [], 0
    deadline = time.monotonic() + PATIENCE
    while len(kept) < rounds + WARM_UP:
        times, denied = {}, seconds_denied()
        for place in range(len(names)):
            number = (turn + place) % len(names)
            batch = batches[(turn + 2 * number + number // 3) % len(batches)]
            wait()
            start = time.perf_counter()
            contenders[names[number]](batch)
            wait()
            times[names[number]] = time.perf_counter() - start
        turn += 1
        if seconds_denied() - denied < 0.1 * sum(times.values()):
            kept.append(times)
            deadline = time.monotonic() + PATIENCE
        elif time.monotonic() > deadline:
            sys.exit(f"other processes have kept the cores busy for {PATIENCE} s; try again later")
        else:
            time.sleep(1)
    return {name: 1e3 * statistics.median(t[name] for t in kept[WARM_UP:]) for name in names}


def measure(
    shape: Shape, device: torch.device, rounds: int, same_memory: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """The times of the forward, and of forward and rowwise-Adagrad backward together."""
    torch.manual_seed(0)
    batches = [draw_batch(shape, device) for _ in range(BATCHES)]
    specs = [(shape.rows, shape.width)] * shape.features
    ours = TableBatchedEmbedding(
        specs, optimizer="rowwise_adagrad", dtype=shape.dtype, device=device
    )
    modules = {"ours": ours}
    if device.type == "cpu" and find_spec("fbgemm_gpu"):
        modules["FBGEMM"] = fbgemm_module(shape, ours)
    tables = [table if same_memory else table.clone() for table in ours.table_weights()]

    forwards = {name: lambda b, m=m: m(b.indices, b.offsets) for name, m in modules.items()}
    forwards["embedding_bag"] = lambda b: torch.cat(
        [embedding_bag(i, t, o, mode="sum") for t, (i, o) in zip(tables, b.by_table, strict=True)],
        1,
    )
    # As many bytes as a batch's rows, read in order from another part of the tables each time.
    size = len(batches[0].indices) * shape.width * shape.dtype.itemsize // 4
    pieces = itertools.cycle(ours.weights.detach().view(torch.float32).split(size)[:-1])
    with torch.no_grad():
        expected = forwards["ours"](batches[0])
        for name, forward in forwards.items():
            torch.testing.assert_close(forward(batches[0]), expected, msg=f"{name} disagrees")
        forward_ms = alternate(
            {**forwards, "stream": lambda _: next(pieces).sum()}, batches, rounds
        )

    grad = torch.randn_like(expected)
    steps = {name: lambda b, f=forwards[name]: f(b).backward(grad) for name in modules}
    return forward_ms, alternate(steps, batches, rounds)


def verdicts(forward: dict[Shape, float], step: dict[Shape, float]) -> bool:
    met = True
    for what, ratios, least in (("forward", forward, LEAST_FORWARD), ("step", step, LEAST_STEP)):
        for label, value, wanted in (
            ("usual shape, worse of uniform and Zipf", min(ratios[s] for s in USUAL), least),
            ("geometric mean", statistics.geometric_mean(ratios.values()), least),
            ("worst shape", min(ratios.values()), FLOOR),
        ):
            met &= value >= wanted
            outcome = "met" if value >= wanted else "MISSED"
            print(f"{what}, {label}: {value:.2f}× (it fails under {wanted}×, {outcome})")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only the shapes whose name contains this")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument(
        "--same-memory",
        action="store_true",
        help="let F.embedding_bag read our tables, so that it has huge pages too",
    )
    options = parser.parse_args()
    shapes = [shape for shape in SHAPES if options.k in str(shape)]
    if not shapes or options.rounds < 1:
        parser.error("no shape matches -k" if not shapes else "--rounds must be at least 1")

    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads; ms\n")
    print(
        "| Shape | Forward | FBGEMM | embedding_bag | Speed-up | Of streaming "
        "| Step | FBGEMM | Speed-up |\n|---|" + "--:|" * 8
    )
    forward_ratios, step_ratios = {}, {}
    for shape in shapes:
        forward, step = measure(shape, options.device, options.rounds, options.same_memory)
        peers = [forward[name] for name in ("FBGEMM", "embedding_bag") if name in forward]
        forward_ratios[shape] = min(peers) / forward["ours"]
        fbgemm = ["-"] * 3
        if "FBGEMM" in step:
            step_ratios[shape] = ratio = step["FBGEMM"] / step["ours"]
            fbgemm = [f"{forward['FBGEMM']:.1f}", f"{step['FBGEMM']:.1f}", f"{ratio:.2f}×"]
        print(
            f"| {shape} | {forward['ours']:.2f} | {fbgemm[0]} | {forward['embedding_bag']:.2f} "
            f"| {forward_ratios[shape]:.2f}× | {forward['stream'] / forward['ours']:.0%} "
            f"| {step['ours']:.2f} | {fbgemm[1]} | {fbgemm[2]} |",
            flush=True,
        )
    print()
    if len(step_ratios) < len(SHAPES):
        print(
            "The speed-ups are judged only on the CPU, with FBGEMM installed and every shape run."
        )
        return 0
    return 0 if verdicts(forward_ratios, step_ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
