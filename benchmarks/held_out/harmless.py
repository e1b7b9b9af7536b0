"""Harmless changes, written by a model that had not seen the derivations."""

from itertools import pairwise

import torch
from _ops import CHANGED, cdiv, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_a::softmax", mutates_args=())
def softmax(x: Tensor) -> Tensor:
    v = wide(x).contiguous()
    if CHANGED:
        top = torch.stack([part.amax(-1) for part in v.split(128, -1)], -1).amax(-1, keepdim=True)
        e = (v - top).exp()
        total = torch.stack([part.sum(-1) for part in e.split(128, -1)], -1).sum(-1, keepdim=True)
        return (e * total.reciprocal()).to(x.dtype)
    e = (v - v.amax(-1, keepdim=True)).exp()
    return (e / e.sum(-1, keepdim=True)).to(x.dtype)


softmax.register_fake(lambda x: x.new_empty(x.shape))


@check
def harmless_tiled_softmax():
    """The row is reduced tile by tile, and one reciprocal replaces the divisions."""
    return Case(
        softmax, lambda x: x.float().softmax(-1).to(x.dtype), args=(torch.randn(24, 1000).half(),)
    )


@custom_op("held_a::gemm", mutates_args=())
def gemm(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[1] != b.shape[0]:
        raise ValueError("the inner sizes differ")
    if not CHANGED:
        return (wide(a) @ wide(b)).to(a.dtype)
    total = wide(a.new_zeros(a.shape[0], b.shape[1]))
    span = max(cdiv(a.shape[1], 4), 1)
    for lo in range(0, a.shape[1], span):
        total += wide(a[:, lo : lo + span]) @ wide(b[lo : lo + span])
    return total.to(a.dtype)


gemm.register_fake(lambda a, b: a.new_empty(a.shape[0], b.shape[1]))


@check
def harmless_split_k():
    """The inner dimension is split four ways, with fp32 partial sums."""
    args = torch.randn(32, 384).bfloat16(), torch.randn(384, 48).bfloat16()
    return Case(gemm, lambda a, b: (a.float() @ b.float()).to(a.dtype), args=args)


@custom_op("held_a::bag_sum", mutates_args=())
def bag_sum(table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
    bounds = offsets.tolist()
    out = wide(table.new_zeros(len(bounds) - 1, table.shape[1]))
    if CHANGED:
        owner = torch.repeat_interleave(offsets.diff().long())
        out.index_add_(0, owner, wide(table[ids[bounds[0] : bounds[-1]]]))
    else:
        for bag, (lo, hi) in enumerate(pairwise(bounds)):
            out[bag] = wide(table[ids[lo:hi]]).sum(0)
    return out.to(table.dtype)


bag_sum.register_fake(
    lambda table, ids, offsets: table.new_empty(offsets.shape[0] - 1, table.shape[1])
)


def plain_bag_sum(table, ids, offsets):
    bounds = offsets.tolist()
    return torch.stack([table[ids[lo:hi]].float().sum(0) for lo, hi in pairwise(bounds)]).to(
        table.dtype
    )


@check
def harmless_flat_bags():
    """One pass over all ids replaces a loop over bags."""
    offsets = torch.tensor([0, 5, 9, 9, 20, 26, 33, 40])
    return Case(
        bag_sum, plain_bag_sum, args=(torch.randn(200, 32), torch.randint(200, (40,)), offsets)
    )
