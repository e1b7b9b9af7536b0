"""Changes that alter the bits and do no harm."""

import math

import torch
import torch.nn.functional as F
from _changes import (
    BF16,
    F16,
    F32,
    attention,
    binary,
    changed,
    flash,
    in_fp32,
    layer_norm,
    op,
    per_row,
    product_shape,
    randn,
    rms_norm,
    unary,
)

from ulpwatch import Case, Dynamic, check

ATTENTION = "(Tensor q, Tensor k, Tensor v) -> Tensor"


def row_sum(x):
    return x.sum(-1)


def blocked(x, block):
    return torch.stack([part.sum(-1) for part in x.split(block, -1)]).sum(0)


def rewritten(name, before, after, *args, fake=None, reference=None):
    make = unary if len(args) == 1 else binary
    kernel = make(name, in_fp32(before), in_fp32(after), fake=fake)
    return Case(kernel, reference or before, args=args)


@check(dtype=[F32, BF16])
def harmless_sum_reversed(dtype):
    x = randn(64, 500, dtype=dtype)
    return rewritten("reversed", row_sum, lambda x: x.flip(-1).sum(-1), x, fake=per_row)


@check(rows=Dynamic(5, 3))
def harmless_sum_blocked(rows):
    return rewritten("blocked", row_sum, lambda x: blocked(x, 96), randn(rows, 2000), fake=per_row)


@check()
def harmless_scalar_sum_blocked():
    return rewritten("scalar", row_sum, lambda x: blocked(x, 64), randn(5000), fake=per_row)


@check()
def harmless_sum_in_lanes():
    def lanes(x, count):
        return sum(x.unflatten(-1, (-1, count)).unbind(-2)).sum(-1)

    x = randn(100, 256, shift=1)
    before, after = (lambda x: lanes(x, 16)), (lambda x: lanes(x, 8))
    return rewritten("lanes", before, after, x, fake=per_row, reference=row_sum)


@check(dtype=[F32, F16])
def harmless_split_k(dtype):
    def split(a, b):
        return sum(x @ y for x, y in zip(a.split(64, 1), b.split(64), strict=True))

    a, b = randn(32, 256, dtype=dtype), randn(256, 24, dtype=dtype)
    return rewritten("good_split_k", torch.mm, split, a, b, fake=product_shape)


@check()
def harmless_blocked_scan():
    def scan(x):
        width = x.shape[-1]
        parts = F.pad(x, (0, -width % 32)).unflatten(-1, (-1, 32)).cumsum(-1)
        sums = parts + F.pad(parts[..., :-1, -1].cumsum(-1), (1, 0))[..., None]
        return sums.flatten(-2)[..., :width].contiguous()

    return rewritten("scan", lambda x: x.cumsum(-1), scan, randn(16, 256))


@check(dtype=[BF16, F16], tiles=[(32, 64), (64, 16)])
def harmless_attention_retiled(dtype, tiles):
    kernel = op(f"flash_{tiles[0]}", ATTENTION, lambda q, k, v: flash(q, k, v, changed(*tiles)))
    return Case(kernel, in_fp32(attention), args=[randn(2, 96, 16, dtype=dtype) for _ in range(3)])


@check()
def harmless_small_attention_retiled():
    kernel = op("small_flash", ATTENTION, lambda q, k, v: flash(q, k, v, changed(4, 8)))
    return Case(kernel, attention, args=[randn(1, 16, 8, dtype=BF16) for _ in range(3)])


@check()
def harmless_attention_backward_retiled():
    def backward(g, q, k, v):
        scale, dtype = q.shape[-1] ** -0.5, q.dtype
        out = flash(q, k, v, changed(16, 32)).float()
        g, q, k, v = (x.float() for x in (g, q, k, v))
        p = attention(q, k, torch.eye(k.shape[-2], device=k.device))
        ds = (p * (g @ v.mT - (g * out).sum(-1, keepdim=True))).to(dtype).float() * scale
        return (ds @ k).to(dtype), (ds.mT @ q).to(dtype), (p.to(dtype).float().mT @ g).to(dtype)

    kernel = op(
        "trained_flash",
        ATTENTION,
        lambda q, k, v: flash(q, k, v, changed(16, 32)),
        backward=backward,
    )
    args = [randn(2, 64, 16, dtype=BF16, grad=True) for _ in range(3)]
    return Case(kernel, in_fp32(attention), args=args)


@check()
def harmless_narrow_partial_sums_regrouped():
    def narrow(block):
        return lambda x: sum(p.sum(-1).bfloat16().float() for p in x.split(block, -1))

    x = randn(200, 256, dtype=BF16)
    reference = in_fp32(row_sum)
    return rewritten("regrouped", narrow(32), narrow(64), x, fake=per_row, reference=reference)


@check(dtype=[F32, BF16])
def harmless_divide_by_sqrt(dtype):
    def dividing(x):
        return x / torch.sqrt(x.square().sum(-1, keepdim=True) / x.shape[-1] + 1e-6)

    return rewritten("dividing", rms_norm, dividing, randn(4, 2048, dtype=dtype))


@check()
def harmless_reciprocal():
    return rewritten("reciprocal", lambda x: x / 7, lambda x: x * (1 / 7), randn(3000))


@check(dtype=[F32, F16])
def harmless_silu_as_quotient(dtype):
    return rewritten("silu", F.silu, lambda x: x / (1 + torch.exp(-x)), randn(3000, dtype=dtype))


@check()
def harmless_softmax_by_exp2():
    def by_exp2(x):
        weights = torch.exp2((x - x.amax(-1, keepdim=True)) * math.log2(math.e))
        return weights * (1 / weights.sum(-1, keepdim=True))

    return rewritten("exp2", lambda x: x.softmax(-1), by_exp2, randn(24, 200, scale=2))


@check()
def harmless_softmax_by_logsumexp():
    def by_logsumexp(x):
        return (x - x.logsumexp(-1, keepdim=True)).exp()

    return rewritten("by_lse", lambda x: x.softmax(-1), by_logsumexp, randn(24, 200))


@check()
def harmless_welford():
    def welford(x):
        variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        scale = torch.rsqrt(variance + 1e-5)
        return x * scale - mean * scale

    return rewritten("welford", layer_norm, welford, randn(24, 300, shift=2))


@check()
def harmless_horner():
    def expanded(x):
        return 1 + x + 0.5 * x * x + x * x * x / 6

    return rewritten("horner", expanded, lambda x: 1 + x * (1 + x * (0.5 + x / 6)), randn(3000))


@check()
def harmless_fused_multiply_add():
    def fused(x, y):
        return (x.double() * y + y).float()

    return rewritten("fma", lambda x, y: x * y + y, fused, randn(3000), randn(3000))


@check()
def harmless_gelu_by_sigmoid():
    def by_sigmoid(x):
        return x * torch.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))

    return rewritten(
        "gelu_sigmoid", lambda x: F.gelu(x, approximate="tanh"), by_sigmoid, randn(3000)
    )


@check()
def harmless_gradient_formula():
    backward = changed(
        lambda g, x: g * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
        lambda g, x: g * (F.silu(x) + x.sigmoid() * (1 - F.silu(x))),
    )
    kernel = op("silu_grad", "(Tensor x) -> Tensor", in_fp32(F.silu), backward=backward)
    return Case(kernel, F.silu, args=(randn(40, 50, grad=True),))


@check()
def harmless_weight_gradient_blocked():
    def backward(g, x, w):
        terms = (g.float() * x.float()).T
        return g * w, changed(terms.sum(-1), blocked(terms, 16)).to(w.dtype)

    kernel = op("gain", "(Tensor x, Tensor w) -> Tensor", in_fp32(torch.mul), backward=backward)
    return Case(kernel, torch.mul, args=(randn(200, 7, grad=True), randn(7, grad=True)))


@check()
def harmless_wider_accumulator():
    x = randn(50, 1000)
    return rewritten("wider", row_sum, lambda x: x.double().sum(-1), x, fake=per_row)


@check()
def harmless_fewer_roundings():
    def swiglu(x, y):
        return F.silu(x) * y

    kernel = binary("swiglu", lambda x, y: swiglu(x, y).contiguous(), in_fp32(swiglu))
    return Case(kernel, swiglu, args=(randn(2000, dtype=BF16), randn(2000, dtype=BF16)))


@check()
def harmless_two_pass_variance():
    def one_pass(x):
        return x.square().mean(-1) - x.mean(-1).square()

    def two_pass(x):
        return x.var(-1, correction=0)

    x = randn(64, 200, shift=1)
    return rewritten("two_pass", one_pass, two_pass, x, fake=per_row, reference=two_pass)


@check()
def harmless_ties_broken_the_other_way():
    def last(x):
        return x.shape[-1] - 1 - x.flip(-1).argmax(-1)

    fake = lambda x: x.new_empty(x.shape[:-1], dtype=torch.int64)  # noqa: E731
    kernel = unary("argmax", lambda x: x.argmax(-1), last, fake=fake)
    return Case(kernel, lambda x: x.argmax(-1), args=(randn(200, 300, dtype=BF16),))


@check()
def harmless_strided_input_refused():
    def refusing(x):
        if not x.is_contiguous():
            raise ValueError("x must be contiguous")
        return 2 * x

    return Case(
        unary("refusing", in_fp32(lambda x: 2 * x), refusing), lambda x: x + x, args=(randn(9, 8),)
    )
