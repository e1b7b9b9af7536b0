"""`batch_index_select_dim0`."""

import torch
from sparse_inputs import EAGER, FLOATS, floats

import ulpwatch_kernels as kernels
from ulpwatch import Case, check
from ulpwatch_kernels import reference

ROWS, COLUMNS = [120, 3, 110], [16, 37, 8]


def select_case(counts, side_by_side, dtype, modes=None):
    inputs = floats(sum(r * c for r, c in zip(ROWS, COLUMNS, strict=True)), dtype=dtype)
    indices = torch.cat([torch.randint(r, (n,)) for r, n in zip(ROWS, counts, strict=True)])
    args = (inputs, indices, counts, ROWS, COLUMNS, side_by_side)
    return Case(
        kernels.batch_index_select_dim0, reference.batch_index_select_dim0, args, modes=modes
    )


@check
def batch_index_select_dim0():
    return select_case([130, 40, 0], False, torch.float32)


@check(dtype=FLOATS)
def batch_index_select_side_by_side(dtype):
    return select_case([140] * 3, True, dtype, EAGER)


@check
def batch_index_select_empty():
    return select_case([0] * 3, True, torch.float32, EAGER)
