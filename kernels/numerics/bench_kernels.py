"""Timings, each with the bytes that it must move. The tables are larger than a CPU's caches."""

import torch
from sparse_inputs import EAGER, bags, floats, ragged_lengths

import ulpwatch_kernels as kernels
from ulpwatch import Case, benchmark
from ulpwatch_kernels import reference

FEATURES, ROWS, WIDTH, BATCH, BAG = 4, 20_000, 128, 256, 20


@benchmark(optimizer=[None, "rowwise_adagrad"])
def embedding_speed(optimizer):
    tables = [(ROWS, WIDTH)] * FEATURES
    op = kernels.TableBatchedEmbedding(tables, optimizer=optimizer)
    indices, offsets = bags([ROWS] * FEATURES, torch.full((FEATURES, BATCH), BAG))
    rows = len(indices) * WIDTH * 4
    rest = FEATURES * BATCH * WIDTH * 4 + indices.nbytes + offsets.nbytes
    written = 2 * rows if optimizer else op.weights.nbytes
    return Case(
        op,
        reference.TableBatchedEmbedding(tables, optimizer=optimizer),
        (indices, offsets),
        bytes={"forward": rows + rest, "backward": written + rest},
        modes=EAGER,
    )


@benchmark
def permute_2d_speed():
    lengths = ragged_lengths(32, 1024, longest=BAG)
    size = int(lengths.sum())
    values, weights = torch.randint(ROWS, (size,)), floats(size)
    return Case(
        kernels.permute_2d_sparse_data,
        reference.permute_2d_sparse_data,
        (torch.randperm(32), lengths, values, weights),
        exact=True,
        bytes={
            "forward": 2 * (lengths.nbytes + values.nbytes + weights.nbytes),
            "backward": lengths.nbytes + 2 * weights.nbytes,
        },
        modes=EAGER,
    )
