"""Ops that are right on their own case. With FAULTS=on, each is wrong on some derived input."""

import os
import signal
import time

import torch
import torch.nn.functional as F

from ulpwatch import Case, check

FAULTY = os.environ.get("FAULTS") == "on"
HANGS = os.environ.get("FAULTS") == "hang"


def sine(fault, shape=(8, 64), **options):
    """`fault` takes the input and the right answer, and gives the faulty op's answer."""

    def op(x):
        if HANGS and len(x) == 1:
            time.sleep(600)
        return fault(x, x.sin()) if FAULTY else x.sin()

    return Case(op, torch.sin, (torch.randn(shape),), **options)


def either(faulty, right, *args, **options):
    return Case(faulty if FAULTY else right, right, args, **options)


def lose_tail(x, y):
    y[..., x.shape[-1] // 32 * 32 :] = 0
    return y


@check()
def tail():
    return sine(lose_tail, (8, 128))


@check()
def tail_ruled_out():
    return sine(lose_tail, (8, 128), legal=lambda x: x.shape[-1] % 32 == 0)


@check()
def tail_refused():
    def refuse(x, y):
        torch._check(x.shape[-1] % 32 == 0, lambda: "the width must be a multiple of 32")
        return y

    return sine(refuse, (8, 128))


@check()
def long_grid():
    return sine(lambda x, y: y * (torch.arange(len(x)) < 65535), (64,))


@check()
def crash():
    def die(x, y):
        if x.numel() == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        return y

    return sine(die, (64,))


@check()
def zero_row():
    def normalise(x):
        return x / x.norm(dim=-1, keepdim=True)

    return either(normalise, lambda x: F.normalize(x, dim=-1), torch.randn(8, 16))


@check()
def ignore_index():
    def right(x, target):
        return F.cross_entropy(x, target, reduction="none")

    def faulty(x, target):
        return right(x, target.clamp(min=0))

    return either(faulty, right, torch.randn(12, 16), torch.randint(16, (12,)))


@check()
def empty_segment():
    def right(values, offsets):
        return torch.segment_reduce(values, "sum", offsets=offsets)

    def faulty(values, offsets):
        first = values[offsets[:-1].clamp(max=len(values) - 1)]
        return right(values, offsets).where(offsets.diff() > 0, first)

    return either(faulty, right, torch.randn(20), torch.tensor([0, 3, 9, 14, 20]))


@check()
def flag():
    def right(x, negate=False):
        return -x if negate else x.clone()

    return either(lambda x, negate=False: x.clone(), right, torch.randn(64))


@check()
def optional_bias():
    def right(x, bias=None):
        return x.clone() if bias is None else x + bias

    return either(lambda x, bias=None: x.clone(), right, torch.randn(64))


@check()
def weight_of_ones():
    return either(lambda x, w: x * w * w, lambda x, w: x * w, torch.randn(64), torch.ones(64))


@check()
def rank():
    def faulty(x):
        return x.softmax(min(1, x.dim() - 1))

    return either(faulty, lambda x: x.softmax(-1), torch.randn(8, 16))


@check()
def narrow_dtype():
    return sine(lambda x, y: y * (x.element_size() > 2))


@check()
def wide_offset():
    def wrap(x, y):
        return y * (x.stride(0) * (len(x) - 1) < 2**31)

    return sine(wrap)


@check()
def copies_its_storage():
    def op(x):
        return x.select_scatter(x[1], 0, 0)

    return Case(op, op, (torch.randn(8, 64),))


@check()
def frozen_weight():
    def faulty(x, w):
        return x * (w.detach() * 2 - w)

    x = torch.randn(64, requires_grad=True)
    return either(faulty, lambda x, w: x * w, x, torch.randn(64))


@check()
def counter():
    def right(count):
        return count.add_(1).clone()

    def faulty(count):
        return count.copy_((count + 1).clamp(max=255)).clone()

    return either(faulty, right, torch.zeros(4))


@check()
def two_changes():
    def right(x, negate=False):
        return -x if negate else x.clone()

    def faulty(x, negate=False):
        return right(x, negate and len(x) <= 128)

    return either(faulty, right, torch.randn(8, 4))


@check(window=[8])
def own_parameter(window):
    def faulty(x):
        return x.roll(min(window, 32), 0)

    return either(faulty, lambda x: x.roll(window, 0), torch.randn(5000))


@check()
def one_tensor_twice():
    x = torch.randn(64)
    return Case(lambda a, b: a * b, lambda a, b: a * b, (x, x), modes=["export"])
