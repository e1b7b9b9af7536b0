"""Ops of each kind. Some have a fault from the start, and the tests edit others to have one."""

import functools
import os
import signal

import torch

from toy import _native


def _flat(x):
    """The memory from the tensor's start, as a kernel that ignores strides reads it."""
    return x.as_strided((x.numel(),), (1,)).view(x.shape)


def _dense_arguments(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*(x.contiguous() for x in args), **kwargs)

    return wrapper


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x.contiguous() * weight

    @staticmethod
    def backward(ctx, upstream):
        x, weight = ctx.saved_tensors
        upstream = _flat(upstream.contiguous())
        return upstream * weight, (upstream * x).sum(0) if ctx.needs_input_grad[1] else None


class Scale(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width))

    def forward(self, x):
        return _Product.apply(x, self.weight)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream * ctx.saved_tensors[0]


def _launch_negate(x):
    return _native.negative(x)


@_dense_arguments
def negate(x):
    return _launch_negate(x)


@_dense_arguments
def negate_twice(x):
    return _native.negative(_native.negative(x))


def ignores_strides(x):
    return _native.negative(_flat(x))


def crashes_on_strides(x):
    if x.stride(-1) == 2:
        os.kill(os.getpid(), signal.SIGSEGV)
    return _native.negative(x)


def padded(x):
    out = torch.zeros(len(x) + 1, x.shape[1])
    out[:-1] = _native.negative(x)
    return out


_SCRATCH = torch.zeros(())


def total(x):
    _SCRATCH.zero_()
    return _SCRATCH.add_(_native.negative(x).sum()).clone()


def dropout(x):
    return _native.negative(x) * (torch.rand_like(x) > 0.5)


def in_any_order(x):
    """As atomic adds do, it sums in another order on each call. The sums cancel."""
    rows = _native.negative(torch.cat([x, -x]))
    return functools.reduce(torch.add, sorted(rows, key=lambda row: os.urandom(4)))


def negate_into(x, out):
    out.copy_(_native.negative(x))


def in_its_input(x):
    x = x.contiguous()
    return x.copy_(_native.negative(x))


class Counter:
    def __init__(self):
        self.calls = 0

    def step(self, x):
        self.calls += 1
        return _native.negative(x) * self.calls


def inference(x):
    return _native.negative(x if torch.is_grad_enabled() else x * 1)


def evaluated(x):
    return _native.negative(x if x.requires_grad else x + 0)


def untested(x):
    return _native.negative(_flat(x))
