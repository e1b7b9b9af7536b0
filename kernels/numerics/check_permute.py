"""The permutes. A repeat or a subset is where inverting the permutation gets the gradient wrong."""

import torch
from sparse_inputs import EAGER, UNCOMPILED, floats, ragged_lengths

import ulpwatch_kernels as kernels
from ulpwatch import Case, Dynamic, check
from ulpwatch_kernels import reference

ORDERS = {"shuffle": [2, 0, 3, 1], "repeats": [0, 3, 0, 0, 2, 3], "subset": [3, 0], "nothing": []}


def jagged_case(lengths, order, *, dtype=None, hint=False, modes=None):
    """Integer values with weights, or values of `dtype` alone."""
    permute = torch.tensor(order, dtype=lengths.dtype)
    size = int(lengths.sum())
    data = (torch.randint(1 << 40, (size,)), floats(size))
    if dtype is not None:
        data = (floats(size, dtype=dtype), None)
    total = int(lengths[permute].sum()) if hint else None
    name = f"permute_{lengths.dim()}d_sparse_data"
    return Case(
        getattr(kernels, name),
        getattr(reference, name),
        (permute, lengths, *data, total),
        exact=len(set(order)) == len(order),
        modes=modes,
    )


@check(order=list(ORDERS), batch=Dynamic(1400, 923))
def permute_2d_sparse_data(order, batch):
    modes = None if order == "repeats" else UNCOMPILED
    return jagged_case(ragged_lengths(4, batch), ORDERS[order], modes=modes)


@check(dtype=[torch.float64, torch.float16, torch.bfloat16])
def permute_2d_float_values(dtype):
    lengths = ragged_lengths(4, 500, dtype=torch.int32)
    return jagged_case(lengths, ORDERS["repeats"], dtype=dtype, hint=True, modes=EAGER)


@check(batch=[0, 5])
def permute_2d_empty(batch):
    lengths = torch.zeros(4, batch, dtype=torch.int64)
    return jagged_case(lengths, ORDERS["repeats"], modes=UNCOMPILED)


@check(segments=Dynamic(2800, 900))
def permute_1d_sparse_data(segments):
    order = [0, 0, *torch.randint(segments, (segments + 5,)).tolist()]
    return jagged_case(ragged_lengths(segments), order)


@check(order=list(ORDERS), batch=Dynamic(120, 71))
def permute_pooled_embs(order, batch):
    widths = [16, 1, 37, 8]
    return Case(
        kernels.permute_pooled_embs,
        reference.permute_pooled_embs,
        (floats(batch, sum(widths)), widths, ORDERS[order]),
        exact=order != "repeats",
        modes=None if order == "repeats" else EAGER,
    )


@check(batch=[0, 60])
def permute_pooled_embs_empty(batch):
    """A block of no columns, and a batch of no rows."""
    widths = [16, 0, 32, 8]
    args = (floats(batch, sum(widths), dtype=torch.bfloat16), widths, [1, *ORDERS["repeats"]])
    return Case(kernels.permute_pooled_embs, reference.permute_pooled_embs, args, modes=EAGER)
