"""Simulations of reported faults, written by a model that had not seen the derivations."""

import math

import torch
import torch.nn.functional as F
from _ops import CHANGED, like_first, store, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_b::flat_attention", mutates_args=())
def flat_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> Tensor:
    if not q.shape == k.shape == v.shape:
        raise ValueError("q, k and v must have one shape")
    batch, heads, n, d = q.shape
    out = q.new_empty(q.shape)
    q, k, v = (wide(t).reshape(-1, d) for t in (q, k, v))
    future = torch.ones(n, n, dtype=torch.bool, device=q.device).triu(1) & causal
    for z in range(batch):
        for h in range(heads):
            first = (z if CHANGED else z * heads * n) + h * n
            rows = slice(first, first + n)
            s = (q[rows] @ k[rows].T * scale).masked_fill(future, -math.inf)
            out.view(-1, d)[rows] = s.softmax(-1) @ v[rows]
    return out


flat_attention.register_fake(like_first)


def plain_flat_attention(q, k, v, causal, scale):
    s = q.float() @ k.float().mT * scale
    if causal:
        s = s.masked_fill(torch.ones_like(s, dtype=torch.bool).triu(1), -math.inf)
    return (s.softmax(-1) @ v.float()).to(q.dtype)


@check
def fault_flat_attention(trigger=False):
    """The batch index enters the row offset without its stride.

    https://github.com/triton-lang/triton/issues/6242
    """
    q, k, v = ((torch.randn(2 if trigger else 1, 2, 128, 64) * 0.5).half() for _ in range(3))
    return Case(flat_attention, plain_flat_attention, args=(q, k, v, True, 0.5))


@custom_op("held_b::streaming_attention", mutates_args=())
def streaming_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    count = k.shape[-2]
    if CHANGED:
        count = (count + 2**15) % 2**16 - 2**15
    query = wide(q) * q.shape[-1] ** -0.5
    top = query.new_full((*q.shape[:-1], 1), -math.inf)
    total, acc = torch.zeros_like(top), query.new_zeros(*q.shape[:-1], v.shape[-1])
    for lo in range(0, count, 128):
        keys = slice(lo, min(lo + 128, count))
        s = query @ wide(k[..., keys, :]).mT
        new_top = torch.maximum(top, s.amax(-1, keepdim=True))
        p, fade = (s - new_top).exp(), (top - new_top).exp()
        top, total, acc = (
            new_top,
            total * fade + p.sum(-1, keepdim=True),
            acc * fade + p @ wide(v[..., keys, :]),
        )
    return (acc / total).to(q.dtype)


streaming_attention.register_fake(lambda q, k, v: q.new_empty(*q.shape[:-1], v.shape[-1]))


def plain_attention(q, k, v):
    return ((q.float() @ k.float().mT / math.sqrt(q.shape[-1])).softmax(-1) @ v.float()).to(q.dtype)


@check
def fault_streaming_attention(trigger=False):
    """A sequence length passes through a 16-bit integer, and the result is NaN.

    https://github.com/facebookresearch/xformers/issues/719
    """
    q, k, v = (torch.randn(1, n, 16) for n in (32, *[33728 if trigger else 256] * 2))
    return Case(streaming_attention, plain_attention, args=(q, k, v))


@custom_op("held_b::grouped_attention", mutates_args=())
def grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    batch, heads, n, d = q.shape
    if heads % k.shape[1]:
        raise ValueError("the key heads must divide the query heads")
    group = heads // k.shape[1]
    query, k, v = wide(q), wide(k), wide(v)
    if CHANGED:
        query = query.reshape(batch, k.shape[1], group * n, d)
    else:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    out = (query @ k.mT * d**-0.5).softmax(-1) @ v
    return out.reshape(batch, heads, n, v.shape[-1]).to(q.dtype)


grouped_attention.register_fake(lambda q, k, v: q.new_empty(*q.shape[:-1], v.shape[-1]))


def plain_grouped_attention(q, k, v):
    return plain_attention(q, *(t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v)))


@check
def harmless_packed_heads():
    """Query heads that share a key head are packed as rows, so keys are no longer repeated."""
    q, k, v = (torch.randn(2, heads, n, 32).bfloat16() for heads, n in ((8, 12), (2, 40), (2, 40)))
    return Case(grouped_attention, plain_grouped_attention, args=(q, k, v))


class SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        s = wide(gate).sigmoid()
        ctx.save_for_backward(gate, up, *(() if CHANGED else (s,)))
        return (wide(gate) * s * wide(up)).to(gate.dtype)

    @staticmethod
    def backward(ctx, g):
        gate, up, *kept = ctx.saved_tensors
        a = wide(gate)
        s = a.sigmoid() if CHANGED else kept[0]
        slope = s + a * s * (1 - s) if CHANGED else s * (1 + a * (1 - s))
        return (wide(g) * wide(up) * slope).to(gate.dtype), (wide(g) * (a * s)).to(up.dtype)


def plain_swiglu(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


@check
def harmless_recomputed_swiglu():
    """Backward recomputes the sigmoid and regroups the derivative."""
    return Case(
        SwiGlu.apply,
        plain_swiglu,
        args=tuple(torch.randn(32, 256, requires_grad=True) for _ in range(2)),
    )


@custom_op("held_b::layer_norm", mutates_args=())
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    v = wide(x)
    if CHANGED:
        variance, mean = torch.var_mean(v, -1, correction=0, keepdim=True)
        unit = (v - mean) * (variance + eps).rsqrt()
    else:
        centred = v - v.mean(-1, keepdim=True)
        unit = centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt()
    return store(x, unit * wide(weight) + wide(bias))


layer_norm.register_fake(like_first)


def plain_layer_norm(x, weight, bias, eps):
    return F.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float(), eps).to(x.dtype)


@check
def harmless_welford_norm():
    """Welford's single pass replaces two passes, and rsqrt the division."""
    return Case(
        layer_norm,
        plain_layer_norm,
        args=(torch.randn(32, 384), torch.randn(384), torch.randn(384), 1e-5),
    )
