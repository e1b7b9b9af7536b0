"""`permute_pooled_embs`: reorders blocks of columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ulpwatch_kernels._library import check_rank, define, int_list, ops


def permute_pooled_embs(
    x: Tensor, widths: Sequence[int] | Tensor, permute: Sequence[int] | Tensor
) -> Tensor:
    """Reorders the column blocks of `x`, which is `[B, sum(widths)]`.

    Output block i is input block `permute[i]`. Blocks may be repeated or left out.
    """
    out: Tensor = ops.permute_pooled_embs.default(x, int_list(widths), int_list(permute))
    return out


def _fake(x: Tensor, widths: list[int], permute: list[int]) -> Tensor:
    check_rank("permute_pooled_embs", "x", x, 2)
    for i, block in enumerate(permute):
        if not 0 <= block < len(widths):
            raise RuntimeError(
                f"permute_pooled_embs: permute[{i}] is {block}, "
                f"out of range for {len(widths)} blocks"
            )
    return x.new_empty(x.shape[0], sum(widths[block] for block in permute))


def _fake_backward(grad: Tensor, widths: list[int], permute: list[int]) -> Tensor:
    return grad.new_empty(grad.shape[0], sum(widths))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.blocks = inputs[1:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return ops.permute_pooled_embs_backward.default(grad, *ctx.blocks), None, None


def _double_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return ops.permute_pooled_embs.default(grad, *ctx.blocks), None, None


_BLOCKS = "int[] widths, int[] permute) -> Tensor"
define("permute_pooled_embs", f"(Tensor x, {_BLOCKS}", _fake, _backward, _save)
define(
    "permute_pooled_embs_backward",
    f"(Tensor grad, {_BLOCKS}",
    _fake_backward,
    _double_backward,
    _save,
)
