"""PyTorch's own operators, each on one of the samples that `op_db` has for it.

The reference is the same operator in fp64, rounded once. Were it the operator itself, the two
would agree to the bit on every input, and nothing would be judged.
"""

import itertools
import os

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from ulpwatch import Case, check

DTYPE = getattr(torch, os.environ.get("OP_DB_DTYPE", "float32"))
#: Every Nth operator is taken.
EVERY = int(os.environ.get("OP_DB_EVERY", "1"))
# These have no single right answer: they are random, leave memory unwritten, or expose storage.
UNDEFINED = ("empty", "rand", "dropout", "as_strided", "resize", "sparse", "jiterator", "_lowrank")


def is_suitable(info):
    return (
        DTYPE in info.supported_dtypes("cpu")
        and not any(word in info.full_name for word in UNDEFINED)
        and "wrapper_set_seed" not in getattr(getattr(info.op, "__code__", None), "co_names", ())
    )


OPERATORS = {info.full_name: info for info in list(filter(is_suitable, op_db))[::EVERY]}


def size(sample):
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    return sum(x.numel() for x in leaves if isinstance(x, torch.Tensor))


def in_fp64(function):
    def reference(*args, **kwargs):
        floats = [x for x in pytree.tree_leaves(args) if is_float(x)]
        dtype = floats[0].dtype if floats else DTYPE
        args, kwargs = pytree.tree_map_only(is_float, torch.Tensor.double, (args, kwargs))
        return pytree.tree_map_only(
            is_wide, lambda x: narrowed(x, dtype), function(*args, **kwargs)
        )

    return reference


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def is_wide(value):
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float64, torch.complex128)


def narrowed(tensor, dtype):
    return tensor.to(torch.promote_types(dtype, torch.complex64) if tensor.is_complex() else dtype)


@check(name=list(OPERATORS))
def operator(name):
    info = OPERATORS[name]
    backward = info.supports_autograd and DTYPE in info.supported_backward_dtypes("cpu")
    samples = info.sample_inputs("cpu", DTYPE, requires_grad=backward, set_seed=False)
    sample = max(itertools.islice(samples, 12), key=size)
    return Case(info.op, in_fp64(info.op), (sample.input, *sample.args), sample.kwargs)
