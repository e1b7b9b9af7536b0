"""The operators under `TableBatchedEmbedding`: schemas, fake kernels and gradients.

A lookup is linear in the tables and in the per-sample weights. So the forward and its two
gradients are each other's derivatives, and gradients of any order exist.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ulpwatch_kernels._library import check_rank, define, ops

Gradients = tuple[Tensor | None, ...]
#: Whether this torch can trace a backward that updates a parameter.
TRACES_UPDATES = torch.__version__ >= "2.12"


class Layout(NamedTuple):
    """The arguments that every operator here ends with."""

    rows: list[int]
    widths: list[int]
    feature_tables: list[int]
    pooling: str
    batch_sizes: list[int] | None


_LAYOUT = "int[] rows, int[] widths, int[] feature_tables, str pooling, SymInt[]? batch_sizes"
_BAGS = "Tensor indices, Tensor offsets"
_TAIL = len(Layout._fields)


def lookup(
    weights: Tensor, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None, *layout: Any
) -> Tensor:
    """The forward whose tables get an ordinary gradient."""
    out: Tensor = (
        ops.embedding_unweighted.default(weights, indices, offsets, *layout)
        if sample_weights is None
        else ops.embedding_weighted.default(weights, indices, offsets, sample_weights, *layout)
    )
    return out


def _padded(ctx: Any, *gradients: Tensor | None) -> Gradients:
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _sample_weight_gradient(ctx: Any, grad: Tensor, weights: Tensor, *bags: Tensor) -> Tensor:
    out: Tensor = ops.embedding_sample_weight_backward.default(grad, weights, *bags, *ctx.layout)
    return out  # In float32; autograd rounds it to the dtype of the per-sample weights.


def _fake_forward(weights: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    layout = Layout(*rest[-_TAIL:])
    check_rank("TableBatchedEmbedding", "indices", indices, 1)
    check_rank("TableBatchedEmbedding", "offsets", offsets, 1)
    widths = [layout.widths[table] for table in layout.feature_tables]
    if layout.pooling == "none":
        return weights.new_empty(indices.shape[0], widths[0])
    if layout.batch_sizes is None:
        return weights.new_empty((offsets.shape[0] - 1) // len(widths), sum(widths))
    if len(layout.batch_sizes) != len(widths):
        raise RuntimeError(
            f"TableBatchedEmbedding: batch_sizes has {len(layout.batch_sizes)} entries "
            f"for {len(widths)} features"
        )
    return weights.new_empty(sum(b * d for b, d in zip(layout.batch_sizes, widths, strict=True)))


def _save_forward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weights, indices, offsets, *rest = inputs[:-_TAIL]
    sample_weights = rest[0] if rest else None
    # Only that gradient reads the tables, so only it forbids changing them before backward.
    ctx.reads_tables = sample_weights is not None and sample_weights.requires_grad
    ctx.save_for_backward(weights if ctx.reads_tables else None, indices, offsets, sample_weights)
    ctx.layout = inputs[-_TAIL:]


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    weights, *bags, sample_weights = ctx.saved_tensors
    dense = None
    if ctx.needs_input_grad[0]:
        dense = ops.embedding_dense_backward.default(grad, *bags, sample_weights, *ctx.layout)
    if not ctx.reads_tables:
        return _padded(ctx, dense)
    return _padded(ctx, dense, None, None, _sample_weight_gradient(ctx, grad, weights, *bags))


def _save_fused(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _save_forward(ctx, inputs, output)
    # Not through save_for_backward: the state may change before backward, as when one module is
    # called twice, and saved-tensor hooks would hand back a copy to update.
    ctx.weights = inputs[0]
    ctx.momentum, ctx.lr, ctx.eps, *ctx.counts = inputs[4:9]


def _backward_fused(ctx: Any, grad: Tensor) -> Gradients:
    if torch.is_grad_enabled() and ctx.needs_input_grad[0] and grad.requires_grad:
        raise RuntimeError(
            "TableBatchedEmbedding: a fused optimizer's backward cannot be differentiated; "
            "use optimizer=None with create_graph=True"
        )
    weights, *bags, sample_weights = ctx.saved_tensors
    sample_grad = _sample_weight_gradient(ctx, grad, weights, *bags) if ctx.reads_tables else None
    if ctx.needs_input_grad[0]:
        if isinstance(ctx.weights, FunctionalTensor) and not TRACES_UPDATES:
            raise RuntimeError(
                "TableBatchedEmbedding: torch 2.11 cannot compile a backward that updates a "
                "parameter; use torch 2.13, or keep the module out with torch.compiler.disable"
            )
        with torch.no_grad():
            lr = ops.count_update.default(*ctx.counts, ctx.lr, grad.detach())
            ops.embedding_update.default(
                ctx.weights.detach(),
                ctx.momentum,
                grad.detach(),
                *bags,
                None if sample_weights is None else sample_weights.detach(),
                lr,
                ctx.eps,
                *ctx.layout,
            )
        torch.autograd.graph.increment_version(ctx.weights)
    return _padded(ctx, None, None, None, sample_grad)


def _fake_dense_backward(grad: Tensor, *rest: Any) -> Tensor:
    layout = Layout(*rest[-_TAIL:])
    return grad.new_empty(sum(e * d for e, d in zip(layout.rows, layout.widths, strict=True)))


def _fake_sample_weight_backward(grad: Tensor, _: Tensor, indices: Tensor, *rest: Any) -> Tensor:
    return grad.new_empty(indices.shape[0], dtype=torch.float32)


def _save_tensors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-_TAIL])
    ctx.layout = inputs[-_TAIL:]


def _dense_double_backward(ctx: Any, tables: Tensor) -> Gradients:
    grad, indices, offsets, sample_weights = ctx.saved_tensors
    needs = ctx.needs_input_grad
    return _padded(
        ctx,
        lookup(tables, indices, offsets, sample_weights, *ctx.layout) if needs[0] else None,
        None,
        None,
        _sample_weight_gradient(ctx, grad, tables, indices, offsets) if needs[3] else None,
    )


def _sample_weight_double_backward(ctx: Any, sample_weights: Tensor) -> Gradients:
    grad, weights, *bags = ctx.saved_tensors
    rest = (*bags, sample_weights, *ctx.layout)
    return _padded(
        ctx,
        lookup(weights, *rest) if ctx.needs_input_grad[0] else None,
        ops.embedding_dense_backward.default(grad, *rest) if ctx.needs_input_grad[1] else None,
    )


define(
    "embedding_unweighted",
    f"(Tensor weights, {_BAGS}, {_LAYOUT}) -> Tensor",
    _fake_forward,
    _backward,
    _save_forward,
)
define(
    "embedding_weighted",
    f"(Tensor weights, {_BAGS}, Tensor per_sample_weights, {_LAYOUT}) -> Tensor",
    _fake_forward,
    _backward,
    _save_forward,
)
# The same forward, with a backward that runs rowwise Adagrad, or SGD if there is no momentum.
define(
    "embedding_fused",
    f"(Tensor weights, {_BAGS}, Tensor? per_sample_weights, Tensor? momentum, Tensor lr, "
    f"float eps, Tensor update_count, Tensor? count_at_forward, {_LAYOUT}) -> Tensor",
    _fake_forward,
    _backward_fused,
    _save_fused,
    compiles=TRACES_UPDATES,
)
define(
    "embedding_dense_backward",
    f"(Tensor grad, {_BAGS}, Tensor? per_sample_weights, {_LAYOUT}) -> Tensor",
    _fake_dense_backward,
    _dense_double_backward,
    _save_tensors,
)
define(
    "embedding_sample_weight_backward",
    f"(Tensor grad, Tensor weights, {_BAGS}, {_LAYOUT}) -> Tensor",
    _fake_sample_weight_backward,
    _sample_weight_double_backward,
    _save_tensors,
)
define(
    "embedding_update",
    f"(Tensor(a!) weights, Tensor(b!)? momentum, Tensor grad, {_BAGS}, "
    f"Tensor? per_sample_weights, Tensor lr, float eps, {_LAYOUT}) -> ()",
    lambda *args: None,
)
