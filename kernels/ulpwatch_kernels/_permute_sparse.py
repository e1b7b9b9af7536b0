"""`permute_2d_sparse_data` and `permute_1d_sparse_data`: reorder the features of jagged data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch_kernels._library import check_rank, define, ops

Permuted = tuple[Tensor, Tensor, Tensor | None]


def permute_2d_sparse_data(
    permute: Tensor | Sequence[int],
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    """Reorders features, and returns `(lengths, values, weights)`.

    Args:
        permute: Output feature i is input feature `permute[i]`. Repeats and subsets are allowed.
        lengths: `[T, B]`, adding up to the number of values.
        values: The features' values, end to end.
        weights: One for each value.
        permuted_lengths_sum: The number of output values. Without it that size is data-dependent
            under compile and export. A wrong one is an error.
    """
    op = ops.permute_2d_sparse_data.default
    return _call(op, permute, lengths, values, weights, permuted_lengths_sum)


def permute_1d_sparse_data(
    permute: Tensor | Sequence[int],
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> Permuted:
    """`permute_2d_sparse_data` for 1-D `lengths`: each length is a feature of its own."""
    op = ops.permute_1d_sparse_data.default
    return _call(op, permute, lengths, values, weights, permuted_lengths_sum)


def _call(
    op: Any,
    permute: Tensor | Sequence[int],
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None,
    hint: int | None,
) -> Permuted:
    if not isinstance(permute, Tensor):
        dtype = None if len(permute) else torch.int64
        permute = torch.tensor(permute, dtype=dtype, device=lengths.device)
    new_weights, new_values, new_lengths = op(permute, lengths, values, weights, hint)
    return new_lengths, new_values, None if weights is None else new_weights


def _fake(
    rank: int,
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None,
    hint: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    op = f"permute_{rank}d_sparse_data"
    check_rank(op, "permute", permute, 1)
    check_rank(op, "lengths", lengths, rank)
    size = torch.library.get_ctx().new_dynamic_size() if hint is None else hint
    return (
        values.new_empty(0) if weights is None else weights.new_empty(size),
        values.new_empty(size),
        lengths.new_empty((permute.shape[0], *lengths.shape[1:])),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    permute, lengths, values, weights, _ = inputs
    ctx.save_for_backward(permute, lengths)
    ctx.sizes = values.shape[0], None if weights is None else weights.shape[0]
    ctx.set_materialize_grads(False)
    pairs = zip((weights, values), output[:2], strict=True)
    ctx.mark_non_differentiable(*(out for x, out in pairs if x is None or not x.requires_grad))


def _backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
    grads = upstream[1], upstream[0]
    scatter = ops.permute_sparse_data_backward.default
    values, weights = (
        scatter(grad, *ctx.saved_tensors, size) if needed and grad is not None else None
        for grad, size, needed in zip(grads, ctx.sizes, ctx.needs_input_grad[2:4], strict=True)
    )
    return None, None, values, weights, None


def _fake_backward(grad: Tensor, permute: Tensor, lengths: Tensor, size: int) -> Tensor:
    return grad.new_empty(size)


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad, permute, lengths, _ = inputs
    ctx.save_for_backward(permute, lengths)
    ctx.size = grad.shape[0]


def _double_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    permute, lengths = ctx.saved_tensors
    gather = permute_2d_sparse_data if lengths.dim() == 2 else permute_1d_sparse_data
    return gather(permute, lengths, grad, None, ctx.size)[1], None, None, None


# The results come in reverse, since opcheck cannot differentiate an operator whose first result is
# an integer. Without weights, theirs is empty.
_SCHEMA = (
    "(Tensor permute, Tensor lengths, Tensor values, Tensor? weights, "
    "SymInt? permuted_lengths_sum) "
    "-> (Tensor new_weights, Tensor new_values, Tensor new_lengths)"
)
define("permute_1d_sparse_data", _SCHEMA, partial(_fake, 1), _backward, _save)
define("permute_2d_sparse_data", _SCHEMA, partial(_fake, 2), _backward, _save)
define(
    "permute_sparse_data_backward",
    "(Tensor grad, Tensor permute, Tensor lengths, SymInt size) -> Tensor",
    _fake_backward,
    _double_backward,
    _save_backward,
)
