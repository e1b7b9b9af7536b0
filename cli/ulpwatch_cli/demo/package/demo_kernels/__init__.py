"""Each operator's schema, fake kernel and gradient. The kernels are in csrc/."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.library import define, register_autograd, register_fake

torch.ops.load_library(str(next(Path(__file__).parent.glob("_C*.so"))))
ops = torch.ops.demo_kernels

define("demo_kernels::embedding_bag", "(Tensor table, Tensor indices, Tensor offsets) -> Tensor")
define(
    "demo_kernels::embedding_bag_backward",
    "(Tensor grad, Tensor indices, Tensor offsets, SymInt rows) -> Tensor",
)
define("demo_kernels::permute_pooled_embs", "(Tensor x, Tensor permute, int width) -> Tensor")
define("demo_kernels::complete_cumsum", "(Tensor x) -> Tensor")

embedding_bag = ops.embedding_bag.default
permute_pooled_embs = ops.permute_pooled_embs.default
complete_cumsum = ops.complete_cumsum.default


@register_fake("demo_kernels::embedding_bag")
def _(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    return table.new_empty(offsets.shape[0] - 1, table.shape[1])


@register_fake("demo_kernels::embedding_bag_backward")
def _(grad: Tensor, indices: Tensor, offsets: Tensor, rows: int) -> Tensor:
    return grad.new_empty(rows, grad.shape[1])


@register_fake("demo_kernels::permute_pooled_embs")
def _(x: Tensor, permute: Tensor, width: int) -> Tensor:
    return x.new_empty(x.shape[0], permute.shape[0] * width)


@register_fake("demo_kernels::complete_cumsum")
def _(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0] + 1)


def _save_bags(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    table, indices, offsets = inputs
    ctx.save_for_backward(indices, offsets)
    ctx.rows = table.shape[0]


def _embedding_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return ops.embedding_bag_backward(grad, *ctx.saved_tensors, ctx.rows), None, None


def _save_permute(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, permute, ctx.width = inputs
    ctx.save_for_backward(permute)
    ctx.blocks = x.shape[1] // ctx.width


def _permute_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    (permute,) = ctx.saved_tensors
    blocks = grad.reshape(grad.shape[0], -1, ctx.width)
    zeros = grad.new_zeros(grad.shape[0], ctx.blocks, ctx.width)
    return zeros.index_add(1, permute, blocks).flatten(1), None, None


register_autograd("demo_kernels::embedding_bag", _embedding_gradient, setup_context=_save_bags)
register_autograd(
    "demo_kernels::permute_pooled_embs", _permute_gradient, setup_context=_save_permute
)
