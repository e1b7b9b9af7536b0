"""Counts a fused optimizer's updates, so that no gradient is taken from rows that have changed.

Autograd's own version counter does not serve, since a backward that Inductor compiled leaves it as
it is. The count is a tensor on the host. Only operators touch it, because a compiler may move a
plain `clone` from the forward to the backward.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ulpwatch_kernels._library import define


def new_count() -> Tensor:
    return torch.zeros((), dtype=torch.int64, device="cpu")


def _count_update(count: Tensor, at_forward: Tensor | None, lr: Tensor, grad: Tensor) -> Tensor:
    """Gives the rate for the update, which a compiler must therefore run after this.

    It takes `grad` so that no compiler moves it to the forward.
    """
    if at_forward is not None and not torch.equal(count, at_forward):
        raise RuntimeError(
            "TableBatchedEmbedding: the gradient of per_sample_weights needs the tables as they "
            "were in forward, but they have been modified by an inplace operation: another "
            "backward has updated them; run each backward before the next lookup"
        )
    count.data.add_(1)  # A new version would fail each compiled backward that is still to run.
    return lr.clone()


define("read_update_count", "(Tensor update_count) -> Tensor", torch.empty_like)
define(
    "count_update",
    "(Tensor(a!) update_count, Tensor? count_at_forward, Tensor lr, Tensor grad) -> Tensor",
    lambda count, at_forward, lr, grad: torch.empty_like(lr),
)
torch.library.impl("ulpwatch_kernels::read_update_count", ("cpu", "cuda"), torch.clone)
torch.library.impl("ulpwatch_kernels::count_update", ("cpu", "cuda"), _count_update)
