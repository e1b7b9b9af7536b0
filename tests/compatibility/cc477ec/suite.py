"""The suite that `report.json` is of. With TRUNCATE set, `scale` rounds toward zero."""

import os

import torch

from ulpwatch import Case, Dynamic, benchmark, check


def plain_scale(x):
    return (x.float() * 1.7).to(x.dtype)


def truncating_scale(x):
    return ((x.float() * 1.7).view(torch.int32) & -65536).view(torch.float32).to(x.dtype)


@check(rows=Dynamic(48, 37))
def scale(rows):
    op = truncating_scale if os.environ.get("TRUNCATE") else plain_scale
    return Case(op, plain_scale, args=(whole_eighths(rows).bfloat16(),))


@check()
def square():
    return Case(lambda x: x * x, lambda x: x**2, args=(whole_eighths(40).requires_grad_(),))


@check()
def wrong():
    return Case(lambda x: x + 1, lambda x: x + 2, args=(whole_eighths(40),))


@check()
def known():
    return Case(lambda x: x + 1, lambda x: x + 2, args=(whole_eighths(40),), known_failure="off")


@benchmark()
def scale_speed():
    return Case(plain_scale, plain_scale, args=(whole_eighths(40),), bytes=2**15)


def whole_eighths(rows):
    """Inputs with the same bits on every CPU, which `torch.randn` does not promise."""
    return torch.randint(-2000, 2000, (rows, 100)) / 8
