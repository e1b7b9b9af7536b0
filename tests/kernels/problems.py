"""Seeded random problems, shared by the tests against the references and against the peers."""

import random
from dataclasses import dataclass

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
INTS = [torch.int32, torch.int64]


def offsets_of(lengths):
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])


def misaligned(tensor):
    """The same values, starting one element past an aligned address."""
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


@dataclass
class Lookups:
    tables: list
    feature_table_map: list
    batch_sizes: list
    indices: torch.Tensor
    offsets: torch.Tensor


def draw_lookups(rng: random.Random, widths, *, variable=False, smallest_batch=0):
    """Tables of few rows make hot rows, and some bags are longer than a warp."""
    tables = [(rng.choice([1, 3, 17, 300]), rng.choice(widths)) for _ in range(rng.randint(1, 3))]
    mapping = sorted([*range(len(tables)), *rng.choices(range(len(tables)), k=rng.randint(0, 2))])
    batch = rng.choice([smallest_batch, 1, 5, 9, 19])
    batches = [rng.randint(0, 9) if variable else batch for _ in mapping]
    longest = rng.choice([1, 4, 4, 45])
    lengths = [torch.randint(longest + 1, (size,)) for size in batches]
    indices = [
        torch.randint(tables[table][0], (int(each.sum()),))
        for table, each in zip(mapping, lengths, strict=True)
    ]
    return Lookups(
        tables,
        mapping,
        batches,
        torch.cat(indices).to(rng.choice(INTS)),
        offsets_of(torch.cat(lengths)).to(rng.choice(INTS)),
    )


def draw_order(rng: random.Random, count):
    """A true permutation, or any list of repeats and omissions."""
    if rng.random() < 0.3:
        return rng.sample(range(count), count)
    return rng.choices(range(count), k=rng.randint(0, 2 * count))


def small_integers(*shape, dtype=torch.float32):
    """Values whose sums are exact in any order, so that results can be compared bit for bit."""
    return torch.randint(-4, 5, shape).to(dtype)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
