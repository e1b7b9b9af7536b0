"""Simulations of reported faults, written by a model that had not seen the derivations."""

import math

import torch
from _ops import CHANGED, cdiv, like_first, store, wide
from torch import Tensor
from torch.library import custom_op

from ulpwatch import Case, check


@custom_op("held_b::rms_norm", mutates_args=())
def rms_kernel(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    v = wide(x)
    return store(x, v * (v.square().mean(-1, keepdim=True) + eps).rsqrt() * wide(weight))


rms_kernel.register_fake(like_first)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return rms_kernel(x, weight, eps)

    @staticmethod
    def backward(ctx, g):
        x, weight = ctx.saved_tensors
        inverse = (wide(x).square().mean(-1, keepdim=True) + ctx.eps).rsqrt()
        unit, pulled = wide(x) * inverse, wide(g) * wide(weight)
        dx = inverse * (pulled - unit * (pulled * unit).mean(-1, keepdim=True))
        dweight = None
        if ctx.needs_input_grad[1] and not CHANGED:
            dweight = (wide(g) * unit).sum_to_size(weight.shape).to(weight.dtype)
        return dx.to(x.dtype), dweight, None


def plain_rms_norm(x, weight, eps):
    v = x.float()
    return (v * torch.rsqrt(v.pow(2).mean(-1, keepdim=True) + eps) * weight.float()).to(x.dtype)


@check
def fault_rms_norm(trigger=False):
    """Backward never returns a gradient for the weight, which is usually frozen.

    https://github.com/unslothai/unsloth/issues/4533
    """
    x = torch.randn(2, 21, 512, dtype=torch.bfloat16, requires_grad=True)
    weight = torch.rand(512).bfloat16().requires_grad_(trigger)
    return Case(RmsNorm.apply, plain_rms_norm, args=(x, weight, 1e-5))


class ScaledSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        y = (wide(x) * scale).softmax(-1).to(x.dtype)
        ctx.save_for_backward(y)
        ctx.scale = scale
        return y

    @staticmethod
    def backward(ctx, g):
        y, g = wide(ctx.saved_tensors[0]), g.contiguous()
        dx = ctx.scale * y * (wide(g) - (wide(g) * y).sum(-1, keepdim=True))
        out = (
            g.data if CHANGED else torch.empty_like(g)
        )  # a raw pointer: no version counter sees the write
        return out.copy_(dx), None


def plain_scaled_softmax(x, scale):
    return (x.float() * scale).softmax(-1).to(x.dtype)


def with_skip(layer):
    return lambda x, scale: 0.5 * x + layer(x, scale)


@check
def fault_scaled_softmax(trigger=False):
    """Backward writes its result over the upstream gradient, which another branch may share.

    https://github.com/NVIDIA/apex/issues/1587
    """
    op, reference = ScaledSoftmax.apply, plain_scaled_softmax
    if trigger:
        op, reference = with_skip(op), with_skip(reference)
    return Case(op, reference, args=(torch.randn(2, 4, 32, 32, requires_grad=True), 2.0))


@custom_op("held_b::window_attention", mutates_args=())
def window_attention(q: Tensor, k: Tensor, v: Tensor, left: int, right: int) -> Tensor:
    nq, nk = q.shape[-2], k.shape[-2]
    if CHANGED:
        left, right = (-1 if left >= nk else left), (-1 if right >= nk else right)
        if left >= 0 and right < 0:
            right = nk
    out = q.new_zeros(*q.shape[:-1], v.shape[-1])
    q, k, v = wide(q), wide(k), wide(v)
    for i in range(nq):
        centre = i + nk - nq
        lo = 0 if left < 0 else max(centre - left, 0)
        hi = nk if right < 0 else min(centre + right + 1, nk)
        if lo < hi:
            s = q[..., i : i + 1, :] @ k[..., lo:hi, :].mT * q.shape[-1] ** -0.5
            out[..., i : i + 1, :] = s.softmax(-1) @ v[..., lo:hi, :]
    return out


window_attention.register_fake(lambda q, k, v, left, right: q.new_empty(*q.shape[:-1], v.shape[-1]))


def plain_window_attention(q, k, v, left, right):
    nq, nk = q.shape[-2], k.shape[-2]
    ahead = (
        torch.arange(nk, device=q.device) - torch.arange(nq, device=q.device)[:, None] - (nk - nq)
    )
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    s = (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf)
    return (s.softmax(-1).masked_fill(hidden, 0) @ v.float()).to(q.dtype)


@check
def fault_window_attention(trigger=False):
    """A wide right window is reset to the key length, too short when queries outnumber keys.

    https://github.com/Dao-AILab/flash-attention/issues/895
    """
    nk, right = (32, 2**31 - 1) if trigger else (96, 8)
    q, k, v = (torch.randn(2, 2, n, 32).half() for n in (96, nk, nk))
    return Case(window_attention, plain_window_attention, args=(q, k, v, 16, right))


@custom_op("held_b::rotary", mutates_args=())
def rotary(x: Tensor, offset: int, theta: float) -> Tensor:
    if x.shape[-1] % 2:
        raise ValueError("the head size must be even")
    v, half = wide(x), x.shape[-1] // 2
    base = 10000.0 if CHANGED else theta
    rate = 1 / base ** (torch.arange(half, dtype=v.dtype, device=x.device) / half)
    angle = (torch.arange(x.shape[-2], dtype=v.dtype, device=x.device) + offset)[:, None] * rate
    a, b, cos, sin = v[..., :half], v[..., half:], angle.cos(), angle.sin()
    return store(x, torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


rotary.register_fake(like_first)


def plain_rotary(x, offset, theta):
    n, d = x.shape[-2:]
    rate = 1 / theta ** (torch.arange(0, d, 2, device=x.device).float() / d)
    angle = torch.outer(torch.arange(offset, offset + n, device=x.device).float(), rate).repeat(
        1, 2
    )
    a, b = x.float().chunk(2, -1)
    return (x.float() * angle.cos() + torch.cat([-b, a], -1) * angle.sin()).to(x.dtype)


@check
def fault_rotary(trigger=False):
    """The kernel has the usual rotary base built in and disregards the model's.

    https://github.com/deepspeedai/DeepSpeed/issues/4442
    """
    return Case(
        rotary, plain_rotary, args=(torch.randn(2, 4, 32, 64).half(), 0, 1e6 if trigger else 1e4)
    )


@custom_op("held_b::jagged_select", mutates_args=())
def jagged_select(values: Tensor, lengths: Tensor, picks: Tensor) -> tuple[Tensor, Tensor]:
    flat = lengths.flatten()
    begins = (flat.cumsum(0) - flat).view(lengths.shape)[:, picks].flatten()
    sizes = lengths[:, picks].flatten()
    total = int(sizes.sum())
    if CHANGED and cdiv(total, 1024) == 0:
        raise RuntimeError("kernel launch failed: the grid has no blocks")
    ends, at = sizes.cumsum(0), torch.arange(total, device=values.device)
    owner = torch.searchsorted(ends, at, right=True)
    return values[begins[owner] + at - (ends - sizes)[owner]], sizes.clone()


@jagged_select.register_fake
def _(values, lengths, picks):
    return (
        values.new_empty(torch.library.get_ctx().new_dynamic_size()),
        lengths.new_empty(lengths.shape[0] * picks.shape[0]),
    )


def plain_jagged_select(values, lengths, picks):
    keys, batch = lengths.shape
    pieces = values.split(lengths.flatten().tolist())
    chosen = [pieces[key * batch + i] for key in range(keys) for i in picks.tolist()]
    return torch.cat([values[:0], *chosen]), lengths[:, picks].flatten()


@check
def fault_jagged_select(trigger=False):
    """A selection with no values in it launches an empty grid, which is an error.

    https://github.com/pytorch/FBGEMM/pull/1554
    """
    lengths = torch.tensor(
        [[3, 0, 5, 2, 7, 1, 4, 6], [2, 0, 1, 8, 0, 3, 5, 4], [6, 0, 2, 2, 9, 4, 1, 3]]
    )
    picks = torch.tensor([1] if trigger else [4, 0, 7, 2, 5])
    return Case(
        jagged_select, plain_jagged_select, args=(torch.randn(int(lengths.sum())), lengths, picks)
    )
