"""`complete_cumsum`: lengths to offsets."""

from __future__ import annotations

from torch import Tensor

from ulpwatch_kernels._library import check_rank, define, ops


def complete_cumsum(x: Tensor) -> Tensor:
    """The running sum of n integers, with a leading 0: n + 1 entries. A 2-D input goes by row."""
    out: Tensor = ops.complete_cumsum.default(x)
    return out


def _fake(x: Tensor) -> Tensor:
    check_rank("complete_cumsum", "x", x, 1, 2)
    return x.new_empty((*x.shape[:-1], x.shape[-1] + 1))


define("complete_cumsum", "(Tensor x) -> Tensor", _fake)
