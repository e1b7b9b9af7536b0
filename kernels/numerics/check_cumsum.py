"""`complete_cumsum`."""

import torch
from sparse_inputs import EAGER

import ulpwatch_kernels as kernels
from ulpwatch import Case, Dynamic, check
from ulpwatch_kernels import reference


def cumsum_case(x, modes=None):
    return Case(kernels.complete_cumsum, reference.complete_cumsum, (x,), exact=True, modes=modes)


@check(count=Dynamic(100, 37))
def complete_cumsum(count):
    return cumsum_case(torch.randint(-(1 << 40), 1 << 40, (count,)))


# CUDA scans 2,048 entries to a block, and needs a second level for more.
@check(rows=[0, 3], count=[0, 2048, 5000])
def complete_cumsum_rows(rows, count):
    return cumsum_case(torch.randint(100, (rows, count), dtype=torch.int32), EAGER)
