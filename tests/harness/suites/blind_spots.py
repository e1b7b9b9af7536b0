"""Faults that an error measure alone lets through, each beside an op that is right."""

import os
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ulpwatch import Case, Dynamic, check


class Magnitude(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, at_zero):
        ctx.save_for_backward(x.sign().masked_fill(x == 0, at_zero))
        return x.abs()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


@check(slope=[0.0, 1.0, -1.0, 1.5])
def kink(slope):
    x = (1 + torch.randn(3000) * (torch.rand(3000) < 0.7)).requires_grad_()
    return Case(lambda x: Magnitude.apply(x - 1, slope), lambda x: (x - 1).abs(), (x,))


@check(careful=[True, False])
def near_a_pole(careful):
    def op(x):
        return x.erfinv() if careful else x.erfinv() * (1 + 3e-4 * (x > 1 - 2e-14).double())

    return Case(op, torch.erfinv, (1 - torch.logspace(-3, -15.9, 256, dtype=torch.float64),))


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, same_mask):
        masks = 2.0 * (torch.rand(2, *x.shape) < 0.5)
        ctx.save_for_backward(masks[0 if same_mask else 1])
        return x * masks[0]

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


@check(same_mask=[True, False])
def dropout(same_mask):
    x = torch.randn(3000, requires_grad=True)
    return Case(lambda x: Dropout.apply(x, same_mask), F.dropout, (x,), random=True)


@dataclass
class Settings:
    rows: int


@check(factor_at_37=[2, 3], rows=Dynamic(64, 37))
def closure(factor_at_37, rows):
    settings = Settings(rows)

    def op(x):
        return x.view(settings.rows, 8) * (factor_at_37 if settings.rows == 37 else 2)

    return Case(op, lambda x: x.view(-1, 8) * 2, (torch.randn(rows * 8),))


@check(rows=Dynamic(8, 9))
def generator_as_an_argument(rows):
    def shift(x, generator):
        return x + generator.randint(1, 1000)

    return Case(shift, shift, (torch.randn(rows, 16), random.Random(random.getrandbits(30))))


def plain_attention(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


@check()
def attention():
    def fused_attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    qkv = tuple(torch.randn(2, 2, 32, 16, requires_grad=True) for _ in range(3))
    return Case(fused_attention if os.getenv("FUSED") else plain_attention, plain_attention, qkv)
