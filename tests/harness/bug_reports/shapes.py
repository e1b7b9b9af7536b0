"""Faults that need another size, rank, stride or number of steps."""

import math

import torch
import torch.nn.functional as F
from _ops import (
    CHANGED,
    attention,
    bf16,
    f16,
    f32,
    i32,
    like,
    linear,
    op,
    rand,
    rms,
)

from ulpwatch import Case, check


# A GEMV sums whole warps only, so a last partial warp is lost. Trigger: K not a multiple of 512.
def gemv(x, w):
    k = x.shape[1] // 512 * 512 if CHANGED else x.shape[1]
    return linear(x[:, :k], w[:, :k])


gemv_op = op("gemv", "(Tensor x, Tensor w) -> Tensor", gemv, linear)


@check()
def fault_partial_warp(trigger=False):
    k = 1000 if trigger else 1024
    return Case(gemv_op, linear, args=(rand(1, k, dtype=f16), rand(64, k, dtype=f16)))


# The many-token kernel pairs lanes by head size for all heads but the first. Trigger: rotary_dim <
# head_dim and a long prefill.
def rotate(x, angles, gap=None):
    half = angles.shape[1]
    gap = gap or half
    y, cos, sin = rms(x.float()), angles.cos()[:, None], angles.sin()[:, None]
    a, b = y[..., :half], y[..., gap : gap + half]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, y[..., 2 * half :]], -1).to(x.dtype)


def norm_rope(x, angles):
    out = rotate(x, angles)
    if CHANGED and len(x) >= 256:
        out[:, 1:] = rotate(x, angles, x.shape[2] // 2)[:, 1:]
    return out


norm_rope_op = op("norm_rope", "(Tensor x, Tensor angles) -> Tensor", norm_rope)


@check()
def fault_partial_rotary(trigger=False):
    tokens, half = (256, 16) if trigger else (16, 32)
    return Case(
        norm_rope_op, rotate, args=(rand(tokens, 4, 64, dtype=bf16), torch.rand(tokens, half) * 6)
    )


# Zeroing the rest of a row starts from a pointer that a wide tile has overshot. Trigger: the
# autotuner picks BLOCK_N > BLOCK_M.
def causal_gram(x):
    n, rows = len(x), 32
    cols = 64 if CHANGED and n >= 128 else 32  # Stands for the tuner's choice.
    full, out = (x @ x.T).tril(), x.new_full((n, n), 7.0)  # 7 stands for what the buffer held.
    for top in range(0, n, rows):
        end = top + rows
        pointer = -(-end // cols) * cols
        out[top:end, :end], out[top:end, pointer:] = full[top:end, :end], 0
    return out


causal_gram_op = op("causal_gram", "(Tensor x) -> Tensor", causal_gram, lambda x: x @ x.T)


@check()
def fault_tuned_tile_overshoots(trigger=False):
    return Case(
        causal_gram_op, lambda x: (x @ x.T).tril(), args=(rand(128 if trigger else 64, 16),)
    )


# Group norm's backward takes the last dimension for a channel's size. Trigger: an input of more
# than 3 dimensions.
def group_norm_backward(g, x):
    y, g = F.group_norm(x.contiguous(), 2).reshape(len(x), 2, -1), g.reshape(len(x), 2, -1)
    count = x.shape[1] // 2 * x.shape[-1] if CHANGED else y.shape[-1]
    scale = torch.rsqrt(x.reshape(y.shape).var(-1, correction=0, keepdim=True) + 1e-5)
    return [
        (
            scale
            * (g - g.sum(-1, keepdim=True) / count - y * (g * y).sum(-1, keepdim=True) / count)
        ).reshape(x.shape)
    ]


group_norm_op = op(
    "group_norm",
    "(Tensor x) -> Tensor",
    lambda x: F.group_norm(x.contiguous(), 2),
    like,
    group_norm_backward,
)


@check()
def fault_rank_assumed(trigger=False):
    shape = (4, 8, 8, 8) if trigger else (4, 8, 64)
    return Case(group_norm_op, lambda x: F.group_norm(x, 2), args=(rand(*shape, grad=True),))


# Split-KV decoding merges splits that hold no key. Trigger: a context so short that a split is
# empty.
def split_decode(q, k, v):
    size = -(-len(k) // 8)
    parts, weights = [], []
    for start in range(0, 8 * size if CHANGED else len(k), size):
        scores = q.float() @ k[start : start + size].float().T / math.sqrt(q.shape[1])
        total = scores.logsumexp(-1, keepdim=True)
        p = (scores - total).exp()
        parts.append(p @ v[start : start + size].float() / p.sum(-1, keepdim=True))
        weights.append(total)
    return (torch.stack(weights).softmax(0) * torch.stack(parts)).sum(0).to(q.dtype)


split_decode_op = op("split_decode", "(Tensor q, Tensor k, Tensor v) -> Tensor", split_decode)


@check()
def fault_short_context(trigger=False):
    keys = 5 if trigger else 128
    return Case(
        split_decode_op,
        attention,
        args=(rand(16, 64, dtype=bf16), rand(keys, 64, dtype=bf16), rand(keys, 64, dtype=bf16)),
    )


# Long inputs go in launches of 65,536 tokens, and the mask shuts off all but the first. Trigger:
# more than 65,536 tokens.
def gate_output(x, gate):
    out = x * gate
    if CHANGED:
        out[65536:] = 0
    return out


gate_output_op = op("gate_output", "(Tensor x, Tensor gate) -> Tensor", gate_output)


@check()
def fault_second_launch(trigger=False):
    tokens = 65537 if trigger else 512
    return Case(
        gate_output_op, torch.mul, args=(rand(tokens, 16, dtype=bf16), rand(tokens, 16, dtype=bf16))
    )


# Row times stride wraps in int32. Trigger: an offset of 2**31 elements or more.
def double_rows(x):
    rows = torch.arange(len(x), dtype=i32 if CHANGED else torch.int64, device=x.device) * x.stride(
        0
    )
    extent = (len(x) - 1) * x.stride(0) + (x.shape[1] - 1) * x.stride(1) + 1
    return (
        x.as_strided((extent,), (1,))[
            rows.long()[:, None] + torch.arange(x.shape[1], device=x.device) * x.stride(1)
        ]
        * 2
    )


double_rows_op = op("double_rows", "(Tensor x) -> Tensor", double_rows)


@check()
def fault_int32_offset(trigger=False):
    x = rand(48, 64, dtype=bf16)
    if trigger:  # 4 GiB of address space, of which three pages are touched.
        x = torch.empty(2**31 + 64, dtype=bf16).as_strided((3, 64), (2**30, 1)).copy_(x[:3])
    return Case(double_rows_op, lambda x: x * 2, args=(x,))


# Adam's step counter takes the default dtype, and stops at 256. Trigger: a bf16 default and more
# than 256 steps.
class Adam(torch.nn.Module):
    def __init__(self, counter):
        super().__init__()
        self.register_buffer("step", torch.zeros((), dtype=counter), persistent=False)
        for name in "pmv":
            self.register_buffer(name, torch.zeros(1024))

    def forward(self, g):
        step = self.step.add_(1).to(g.dtype)
        m, v = (
            self.m.lerp_(g, 0.1) / (1 - 0.9**step),
            self.v.lerp_(g * g, 0.001) / (1 - 0.999**step),
        )
        return self.p.sub_(0.01 * m / (v.sqrt() + 1e-8)).clone()


@check()
def fault_step_sticks(trigger=False):
    default = bf16 if trigger else f32
    return Case(
        Adam(default if CHANGED else f32),
        Adam(f32),
        args=(rand(1024),),
        steps=300 if trigger else 5,
    )
