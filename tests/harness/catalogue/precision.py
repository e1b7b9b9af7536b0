"""Faults of precision: accumulators, rounding, approximation, cancellation and range."""

import torch
import torch.nn.functional as F
from _changes import (
    BF16,
    F16,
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

from ulpwatch import Case, check


@check()
def faulty_bf16_accumulator():
    def narrow(x):
        total = torch.zeros_like(x[:, 0])
        for column in x.unbind(1):
            total = total + column
        return total

    kernel = unary("bag_sum", in_fp32(lambda x: x.sum(1)), narrow, fake=per_row)
    return Case(kernel, lambda x: x.float().sum(1).to(x.dtype), args=(randn(512, 12, dtype=BF16),))


@check()
def faulty_fp16_partial_sums():
    def narrow(a, b):
        return sum(
            (x.float() @ y.float()).half() for x, y in zip(a.split(64, 1), b.split(64), strict=True)
        )

    kernel = binary("split_k", in_fp32(torch.mm), narrow, fake=product_shape)
    return Case(kernel, torch.mm, args=(randn(48, 256, dtype=F16), randn(256, 40, dtype=F16)))


@check()
def faulty_narrow_attention_accumulator():
    accumulate = changed(torch.float32, BF16)
    schema = "(Tensor q, Tensor k, Tensor v) -> Tensor"
    kernel = op("narrow_flash", schema, lambda q, k, v: flash(q, k, v, 8, accumulate))
    return Case(kernel, attention, args=[randn(2, 128, 16, dtype=BF16) for _ in range(3)])


@check()
def faulty_truncating_store():
    def truncating(x):
        return (
            (rms_norm(x.float()).contiguous().view(torch.int32) & -65536)
            .view(torch.float32)
            .to(BF16)
        )

    kernel = unary("truncating", in_fp32(rms_norm), truncating)
    return Case(kernel, in_fp32(rms_norm), args=(randn(32, 200, dtype=BF16),))


@check()
def faulty_ties_rounded_away():
    def half_up(x, y):
        bits = (x.float() + y.float()).contiguous().view(torch.int32)
        return ((bits + 32768) & -65536).view(torch.float32).to(BF16)

    args = randn(3000, dtype=BF16), randn(3000, dtype=BF16)
    return Case(binary("half_up", in_fp32(torch.add), half_up), torch.add, args=args)


@check()
def faulty_tf32_inputs():
    def tf32(x):
        return ((x.contiguous().view(torch.int32) + 4096) & -8192).view(torch.float32)

    kernel = binary("tf32", torch.mm, lambda a, b: tf32(a) @ tf32(b), fake=product_shape)
    return Case(kernel, torch.mm, args=(randn(40, 64), randn(64, 48)))


@check()
def faulty_fp32_constant_in_fp64():
    third = changed(1 / 3, 0.3333333432674408)
    kernel = op("third", "(Tensor x) -> Tensor", lambda x: (x * third).contiguous())
    return Case(kernel, lambda x: x / 3, args=(torch.randn(300, dtype=torch.float64),))


@check()
def faulty_tanh_gelu():
    kernel = unary("gelu", in_fp32(F.gelu), in_fp32(lambda x: F.gelu(x, approximate="tanh")))
    return Case(kernel, F.gelu, args=(randn(32, 100, dtype=F16),))


@check()
def faulty_rough_rsqrt():
    def rough(x):
        mean = x.square().mean(-1, keepdim=True) + 1e-6
        guess = mean.rsqrt().half().float() * 1.001
        return x * guess * (1.5 - 0.5 * mean * guess * guess)

    return Case(unary("rsqrt", in_fp32(rms_norm), in_fp32(rough)), rms_norm, args=(randn(64, 96),))


@check()
def faulty_other_epsilon():
    kernel = unary("epsilon", in_fp32(rms_norm), in_fp32(lambda x: rms_norm(x, 2e-6)))
    return Case(kernel, rms_norm, args=(randn(32, 96),))


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt(x.square().mean(-1, keepdim=True) - mean * mean + 1e-5)


@check(shift=[0, 30])
def faulty_one_pass_variance(shift):
    kernel = unary("one_pass", in_fp32(layer_norm), in_fp32(one_pass))
    return Case(kernel, layer_norm, args=(randn(48, 256, shift=shift),))


@check()
def faulty_exp_minus_one():
    kernel = unary("expm1", in_fp32(torch.expm1), in_fp32(lambda x: x.exp() - 1))
    return Case(kernel, torch.expm1, args=(randn(4000),))


@check()
def faulty_softmax_without_max():
    naive = in_fp32(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))
    kernel = unary("naive_softmax", in_fp32(lambda x: x.softmax(-1)), naive)
    return Case(kernel, lambda x: x.softmax(-1), args=(randn(32, 50),))


@check()
def faulty_fp16_square_overflows():
    def narrow(x):
        mean = (x * x).float().mean(-1, keepdim=True)
        return (x * torch.rsqrt(mean + 1e-6)).half().contiguous()

    kernel = unary("overflowing", in_fp32(rms_norm), narrow)
    return Case(kernel, in_fp32(rms_norm), args=(randn(32, 128, dtype=F16),))


@check()
def faulty_tiny_outputs_flushed():
    flushed = in_fp32(lambda x: x.softmax(-1).where(~(x.softmax(-1) < 1e-7), 0))
    kernel = unary("flushed", in_fp32(lambda x: x.softmax(-1)), flushed)
    return Case(kernel, lambda x: x.softmax(-1), args=(randn(32, 64, scale=3),))


@check()
def faulty_tiny_outputs_scaled():
    kernel = binary("tiny", in_fp32(torch.mul), in_fp32(lambda x, y: x * y * 1.5))
    return Case(kernel, torch.mul, args=(randn(500, scale=1e-4), randn(500, scale=1e-4)))


@check()
def faulty_nan_swallowed():
    kernel = unary("fmax_relu", in_fp32(torch.relu), in_fp32(lambda x: x.where(x > 0, 0)))
    return Case(kernel, torch.relu, args=(randn(20, 30),))


@check()
def faulty_scalar_loss_in_bf16():
    def loss(x):
        return x.square().mean()

    narrow = in_fp32(lambda x: x.square().bfloat16().float().mean())
    kernel = unary("loss", loss, narrow, fake=lambda x: x.new_empty(()))
    return Case(kernel, loss, args=(randn(64, 64),))


@check()
def faulty_quantiser_rounds_down():
    def plain(x):
        return (x * 30).round().clamp(-128, 127).to(torch.int8).contiguous()

    def flooring(x):
        return (x * 30 + 0.49).floor().clamp(-128, 127).to(torch.int8).contiguous()

    kernel = unary(
        "quantise", plain, flooring, fake=lambda x: x.new_empty(x.shape, dtype=torch.int8)
    )
    return Case(kernel, plain, args=(randn(40, 50),))
