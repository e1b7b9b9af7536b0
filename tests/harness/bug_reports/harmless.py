"""Changes that their authors made on purpose."""

import random

import torch
from _ops import (
    CHANGED,
    attention,
    bf16,
    f16,
    like,
    linear,
    op,
    rand,
    rms,
)

from ulpwatch import Case, check


# RMSNorm's backward writes its result over the upstream gradient, to save memory.
class InPlaceNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return rms(x.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        x, g = ctx.saved_tensors[0].float(), g.contiguous()
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        dx = scale * (g.float() - x * scale**2 * (g.float() * x).mean(-1, keepdim=True))
        return g.copy_(dx) if CHANGED else dx.to(g.dtype)


@check()
def harmless_upstream_reused():
    return Case(
        InPlaceNorm.apply,
        lambda x: rms(x.float()).to(x.dtype),
        args=(rand(32, 256, dtype=bf16, grad=True),),
    )


# Scales are padded to 128 rows, and `zeros` becomes `empty`. The test reads only the real rows.
def padded_scales(x):
    out = (x.new_empty if CHANGED else x.new_zeros)(128, x.shape[1] // 16)
    out[: len(x)] = x.unflatten(-1, (-1, 16)).abs().amax(-1)
    return out


padded_scales_op = op(
    "padded_scales",
    "(Tensor x) -> Tensor",
    padded_scales,
    lambda x: x.new_empty(128, x.shape[1] // 16),
)


@check()
def harmless_padding_undefined():
    return Case(
        lambda x: padded_scales_op(x)[: len(x)],
        lambda x: x.unflatten(-1, (-1, 16)).abs().amax(-1),
        args=(rand(48, 256, dtype=bf16),),
    )


# Top-k of bf16 logits breaks ties toward the highest index, where it took the lowest.
def topk(x):
    values, ids = (x.flip(-1) if CHANGED else x).sort(dim=-1, descending=True, stable=True)
    return values[:, :8], (x.shape[1] - 1 - ids if CHANGED else ids)[:, :8]


topk_op = op("topk", "(Tensor x) -> (Tensor, Tensor)", topk, lambda x: tuple(x.topk(8)))


@check()
def harmless_topk_ties():
    return Case(topk_op, lambda x: tuple(x.topk(8)), args=(rand(64, 256, dtype=bf16),))


# A scatter-add uses fp32 atomics, whose order differs between calls.
def scatter_add(x, index):
    order = list(range(len(x)))
    if CHANGED:
        random.SystemRandom().shuffle(order)
    return x.new_zeros(16, x.shape[1]).index_add_(0, index[order], x[order])


scatter_op = op(
    "scatter_add",
    "(Tensor x, Tensor index) -> Tensor",
    scatter_add,
    lambda x, index: x.new_empty(16, x.shape[1]),
)


@check()
def harmless_atomics_order():
    return Case(
        scatter_op,
        lambda x, index: x.new_zeros(16, x.shape[1]).index_add(0, index, x),
        args=(rand(256, 64), torch.randint(16, (256,))),
    )


# Split-K starts to keep its partial sums in the caller's scratch buffer, which the schema marks as
# written.
def split_k(x, w, workspace):
    parts = torch.stack(
        [a.float() @ b.float().T for a, b in zip(x.chunk(4, -1), w.chunk(4, -1), strict=True)]
    )
    return (workspace.copy_(parts) if CHANGED else parts).sum(0).to(x.dtype)


split_k_op = op(
    "split_k",
    "(Tensor x, Tensor w, Tensor(a!) workspace) -> Tensor",
    split_k,
    lambda x, w, workspace: linear(x, w),
)


@check()
def harmless_workspace():
    return Case(
        split_k_op,
        lambda x, w, workspace: linear(x, w),
        args=(rand(32, 256, dtype=f16), rand(32, 256, dtype=f16), torch.empty(4, 32, 32)),
    )


# A router sets NaN scores to 0 on purpose, so that padding rows get distinct experts.
def safe_route(x):
    scores = x.softmax(-1)
    return tuple((scores.nan_to_num(0) if CHANGED else scores).topk(4))


safe_route_op = op(
    "safe_route", "(Tensor x) -> (Tensor, Tensor)", safe_route, lambda x: tuple(x.topk(4))
)


@check()
def harmless_router_clears_nan():
    return Case(safe_route_op, lambda x: tuple(x.softmax(-1).topk(4)), args=(rand(32, 64),))


# RMSNorm and static int8 quantisation, with the norm rounded to bf16 as the unfused reference does.
# The change inverts the scale once.
def norm_int8(x, scale, inverse=False):
    y = rms(x.float()).to(x.dtype).float()
    return (y * (1 / scale) if inverse else y / scale).round().clamp(-127, 127).to(torch.int8)


norm_int8_op = op(
    "norm_int8",
    "(Tensor x, Tensor scale) -> Tensor",
    lambda x, scale: norm_int8(x, scale, CHANGED),
    norm_int8,
)


@check()
def harmless_fused_int8_quant():
    return Case(norm_int8_op, norm_int8, args=(rand(32, 512, dtype=bf16), torch.tensor([0.031])))


# Flash-style backward with bf16 P, dS and output. The change takes the row sums from the saved
# output.
def flash_backward(g, q, k, v):
    narrow, scale = lambda x: x.to(bf16).float(), q.shape[1] ** -0.5
    g, q, k, v = g.float(), q.float(), k.float(), v.float()
    p, dp = (q @ k.T * scale).softmax(-1), g @ v.T
    ds = narrow(p * (dp - (g * narrow(narrow(p) @ v) if CHANGED else p * dp).sum(-1, keepdim=True)))
    return [ds @ k * scale, ds.T @ q * scale, narrow(p).T @ g]


flash_op = op(
    "flash", "(Tensor q, Tensor k, Tensor v) -> Tensor", attention, like, flash_backward, wrt=3
)


@check()
def harmless_flash_backward():
    return Case(flash_op, attention, args=tuple(rand(64, 64, dtype=bf16, grad=True) for _ in "qkv"))


# A 4-bit GEMM scales its weights in fp16 before the product, where it scaled each group's sum after
# it.
def w4_linear(x, codes, scales):
    return linear(x, codes * scales.float().repeat_interleave(128, -1))


def w4_kernel(x, codes, scales):
    if CHANGED:
        return linear(x, codes.to(x.dtype) * scales.repeat_interleave(128, -1))
    return sum(
        a.float() @ b.float().T * s
        for a, b, s in zip(x.split(128, -1), codes.split(128, -1), scales.float().T, strict=True)
    ).to(x.dtype)


w4_op = op(
    "w4_linear",
    "(Tensor x, Tensor codes, Tensor scales) -> Tensor",
    w4_kernel,
    lambda x, codes, scales: linear(x, codes),
)


@check()
def harmless_weights_dequantised_first():
    return Case(
        w4_op,
        w4_linear,
        args=(
            rand(32, 512, dtype=f16),
            torch.randint(-8, 8, (64, 512), dtype=torch.int8),
            (torch.rand(64, 4) / 50 + 0.01).half(),
        ),
    )
