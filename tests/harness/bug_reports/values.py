"""Faults that need other values, options or dtypes."""

import math

import torch
import torch.nn.functional as F
from _ops import (
    CHANGED,
    bf16,
    f32,
    fp8,
    logit_gradient,
    op,
    per_token,
    rand,
    token_losses,
)

from ulpwatch import Case, check


# With a value gate, the delta rule corrects the key in place of the value. Trigger: that optional
# argument.
def delta_rule(k, v, gate=None, wrong=False):
    state = k.new_zeros(k.shape[1], v.shape[1])
    for t in range(len(k)):
        state = state if gate is None else state * gate[t].exp()
        state = (
            state
            + (
                torch.outer(k[t] - state @ v[t], v[t])
                if wrong
                else torch.outer(k[t], v[t] - k[t] @ state)
            )
            / 2
        )
    return state


delta_op = op(
    "delta",
    "(Tensor k, Tensor v, Tensor? gate) -> Tensor",
    lambda k, v, gate: delta_rule(k, v, gate, CHANGED and gate is not None),
    lambda k, v, gate: k.T @ v,
)


@check()
def fault_optional_gate(trigger=False):
    return Case(
        delta_op,
        delta_rule,
        args=(
            F.normalize(rand(8, 32), dim=-1),
            rand(8, 32),
            F.logsigmoid(rand(8, 32)) if trigger else None,
        ),
    )


# The gradient of |p - q| has two branches and no zero. Trigger: p equal to q.
def variation(p, q):
    return (p - q).abs().sum(-1) / 2


variation_op = op(
    "variation",
    "(Tensor p, Tensor q) -> Tensor",
    variation,
    variation,
    lambda g, p, q: [
        g[:, None] * (torch.where(p > q, 0.5, -0.5) if CHANGED else (p - q).sign() / 2)
    ],
)


@check()
def fault_tie_gradient(trigger=False):
    p, q = rand(32, 128).softmax(-1), rand(32, 128).softmax(-1)
    return Case(
        variation_op, variation, args=(p.requires_grad_(), p.detach().clone() if trigger else q)
    )


# Dequantising finds a block's scale by the tile's size, which is capped. Trigger: a block size of
# 1024 or more.
def blockwise(codes, scales, block, cap=math.inf):
    which = torch.arange(len(codes), device=codes.device) // min(block, cap)
    return codes * scales[which.clamp(max=len(scales) - 1)]


blockwise_op = op(
    "blockwise",
    "(Tensor codes, Tensor scales, int block) -> Tensor",
    lambda *args: blockwise(*args, 512 if CHANGED else math.inf),
    lambda codes, scales, block: scales.new_empty(codes.shape),
)


@check()
def fault_large_block(trigger=False):
    block = 1024 if trigger else 64
    return Case(
        blockwise_op,
        blockwise,
        args=(torch.randint(-7, 8, (4096,), dtype=torch.int8), torch.rand(4096 // block), block),
    )


# A small side input is read as fp32 whatever its dtype. Trigger: that one argument in bf16.
def shifted_scales(codes, scales, offset):
    return codes * (scales + offset[0].float())[:, None]


def read_as_f32(codes, scales, offset):
    return shifted_scales(
        codes,
        scales,
        offset.clone(memory_format=torch.contiguous_format).view(f32) if CHANGED else offset,
    )


side_input_op = op(
    "side_input",
    "(Tensor codes, Tensor scales, Tensor offset) -> Tensor",
    read_as_f32,
    shifted_scales,
)


@check()
def fault_side_input_dtype(trigger=False):
    offset = torch.rand(2).to(bf16 if trigger else f32)
    return Case(
        side_input_op,
        shifted_scales,
        args=(torch.randint(-7, 8, (64, 64), dtype=torch.int8), torch.rand(64), offset),
    )


# The default 4-bit format wins over the one that the data was stored in. Trigger: the other format.
def decode(codes, scales, kind):
    level = (codes - 7.5) / 7.5
    return (level * level.abs() if kind == "fp4" else level) * scales[:, None]


decode_op = op(
    "decode",
    "(Tensor codes, Tensor scales, str kind) -> Tensor",
    lambda codes, scales, kind: decode(codes, scales, "fp4" if CHANGED else kind),
    decode,
)


@check()
def fault_default_codebook(trigger=False):
    return Case(
        decode_op,
        decode,
        args=(
            torch.randint(16, (64, 64), dtype=torch.uint8),
            torch.rand(64),
            "nf4" if trigger else "fp4",
        ),
    )


# A clean-up of non-finite results turns a true -inf into 0. Trigger: a group that holds only -inf.
def group_logsumexp(x, index):
    members = index == torch.arange(8, device=x.device)[:, None]
    return x.where(members[..., None], -math.inf).logsumexp(1)


group_lse_op = op(
    "group_lse",
    "(Tensor x, Tensor index) -> Tensor",
    lambda x, index: group_logsumexp(x, index).nan_to_num(
        math.nan, math.inf, 0.0 if CHANGED else -math.inf
    ),
    group_logsumexp,
)


@check()
def fault_all_minus_inf(trigger=False):
    x, index = rand(48, 32), torch.randperm(48) % 8
    if trigger:
        x[index == 2] = -math.inf
    return Case(group_lse_op, group_logsumexp, args=(x, index))


# Repeated arg-max with `>` picks expert 0 for every slot when nothing compares. Trigger: a row of
# NaN logits.
def route(x):
    weights, ids = x.softmax(-1).topk(4)
    return weights, ids.masked_fill(weights.isnan(), 0) if CHANGED else ids


route_op = op("route", "(Tensor x) -> (Tensor, Tensor)", route, lambda x: tuple(x.topk(4)))


@check()
def fault_duplicate_experts(trigger=False):
    x = rand(32, 64)
    if trigger:
        x[-1] = math.nan
    return Case(route_op, lambda x: tuple(x.softmax(-1).topk(4)), args=(x,))


# A map is indexed with the id -1, which wraps to a real expert. Trigger: the sentinel -1 among the
# ids.
def remap(ids, table):
    return torch.where(ids < 0, -1, table[ids])


remap_op = op(
    "remap",
    "(Tensor ids, Tensor table) -> Tensor",
    lambda ids, table: table[ids] if CHANGED else remap(ids, table),
)


@check()
def fault_sentinel_id(trigger=False):
    return Case(
        remap_op, remap, args=(torch.randint(-1 if trigger else 0, 16, (64, 4)), torch.randperm(16))
    )


# Cross-entropy keeps its fp32 gradient in bf16 until backward scales it, so it is rounded twice.
# Trigger: any bf16 input.
def parked_backward(g, x, target):
    gradient = logit_gradient(x, target)
    return [(gradient.to(x.dtype).float() if CHANGED else gradient) * g[:, None]]


parked_op = op(
    "parked", "(Tensor x, Tensor target) -> Tensor", token_losses, per_token, parked_backward
)


@check()
def fault_gradient_parked_in_bf16(trigger=False):
    return Case(
        parked_op,
        token_losses,
        args=(rand(32, 512, dtype=bf16, grad=True), torch.randint(512, (32,))),
    )


# A row's fp8 scale has no lower bound, so it can be 0. Trigger: a row of zeros.
def rowwise_fp8(x, least=1e-12):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=least) / 448
    return (x.float() / scale).to(fp8), scale


rowwise_op = op(
    "rowwise",
    "(Tensor x) -> (Tensor, Tensor)",
    lambda x: rowwise_fp8(x, 0.0 if CHANGED else 1e-12),
    rowwise_fp8,
)


@check()
def fault_zero_row(trigger=False):
    x = rand(32, 128, dtype=bf16)
    x[:trigger] = 0
    return Case(rowwise_op, rowwise_fp8, args=(x,))


# Backward rebuilds the dropout mask from the wrong offset past the first tile. Trigger: more than
# 64 columns, as here.
class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.keep = torch.rand(x.shape, device=x.device) >= 0.25
        return x * ctx.keep / 0.75

    @staticmethod
    def backward(ctx, g):
        keep = torch.cat([ctx.keep[:, :64], ctx.keep[:, 64:].roll(int(CHANGED), 0)], -1)
        return g * keep / 0.75


@check()
def fault_dropout_mask(trigger=False):
    return Case(
        Dropout.apply, lambda x: F.dropout(x, 0.25), args=(rand(32, 128, grad=True),), random=True
    )
