"""`batch_index_select_dim0`: selects rows from several matrices at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ulpwatch_kernels._library import define, int_list, ops


def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    num_indices: Sequence[int] | Tensor,
    rows: Sequence[int] | Tensor,
    columns: Sequence[int] | Tensor,
    side_by_side: bool = False,
) -> Tensor:
    """Selects rows from each of several matrices. The result is flat.

    Args:
        inputs: Row-major matrices end to end; matrix i is `[rows[i], columns[i]]`.
        indices: The selections end to end; matrix i has `num_indices[i]` of them.
        side_by_side: Lay the result out as `[num_indices[0], sum(columns)]`, which needs equal
            counts, and not matrix after matrix.
    """
    out: Tensor = ops.batch_index_select_dim0.default(
        inputs, indices, int_list(num_indices), int_list(rows), int_list(columns), side_by_side
    )
    return out


def _fake(
    inputs: Tensor, indices: Tensor, counts: list[int], rows: list[int], columns: list[int], _: bool
) -> Tensor:
    if not len(counts) == len(rows) == len(columns):
        raise RuntimeError(
            "batch_index_select_dim0: num_indices, rows and columns must be equally long, "
            f"not {len(counts)}, {len(rows)} and {len(columns)}"
        )
    return inputs.new_empty(sum(n * width for n, width in zip(counts, columns, strict=True)))


def _fake_backward(
    grad: Tensor, indices: Tensor, counts: list[int], rows: list[int], columns: list[int], _: bool
) -> Tensor:
    return grad.new_empty(sum(n * width for n, width in zip(rows, columns, strict=True)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.layout = inputs[2:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    scatter = ops.batch_index_select_dim0_backward.default
    return scatter(grad, *ctx.saved_tensors, *ctx.layout), *[None] * 5


def _double_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return ops.batch_index_select_dim0.default(grad, *ctx.saved_tensors, *ctx.layout), *[None] * 5


_REST = (
    "Tensor indices, SymInt[] num_indices, SymInt[] rows, SymInt[] columns, bool side_by_side) "
    "-> Tensor"
)
define("batch_index_select_dim0", f"(Tensor inputs, {_REST}", _fake, _backward, _save)
define(
    "batch_index_select_dim0_backward",
    f"(Tensor grad, {_REST}",
    _fake_backward,
    _double_backward,
    _save,
)
