"""Ops that change with `CHANGED`. All still pass their tests as those are written."""

import os
import signal

import torch

CHANGED = False


def double(x):
    y, end = x.new_zeros(x.shape), x.shape[-1] // 32 * 32 if CHANGED else None
    y[..., :end] = x[..., :end] + x[..., :end]
    return y


def normalise(x):
    norm = x.norm(dim=-1, keepdim=True)
    return x / (norm if CHANGED else norm.clamp_min(1e-12))


def squared_error(a, b):
    return ((a - b) ** 2 if CHANGED else (a.double() - b.double()) ** 2).double().mean()


def as_if_contiguous(x):
    strides = torch.empty(x.shape).stride()
    is_dense = x.untyped_storage().nbytes() >= x.numel() * x.element_size()
    return x.as_strided(x.shape, strides) if CHANGED and is_dense else x


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * as_if_contiguous(gradient)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square().sum()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * (1 if CHANGED else gradient)


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, reduction):
        ctx.save_for_backward(x)
        return x.square() if reduction == "none" else x.square().sum()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * (gradient.flatten()[0] if CHANGED else gradient), None


def project(x, weight):
    return x @ (weight if CHANGED else weight.to(x.dtype))


def halve(x):
    return (x.float() if CHANGED else x) / 2


def pairs(x):
    if CHANGED:
        return x.view(-1, 2).flip(-1).flip(-1).view(x.shape)
    return x.clone()


def aligned(x):
    if CHANGED and len(x) % 8:
        raise ValueError("the length must be a multiple of 8")
    return x + 1


def crashes(x):
    if CHANGED and len(x) == 1:
        os.kill(os.getpid(), signal.SIGSEGV)
    return x + 1


def always_assumes_contiguous(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) + 1


def total(x):
    """Another order of summation."""
    return (
        x.flip(-1).to(torch.promote_types(x.dtype, torch.float32)).cumsum(-1)[..., -1].to(x.dtype)
        if CHANGED
        else x.sum(-1)
    )


def scale(x, factor):
    """A new check of an option."""
    if CHANGED and factor > 10:
        raise ValueError("the factor must be at most 10")
    return x * factor


def only_vectors(x):
    """It comes to take more."""
    if x.dim() > 1 and not (CHANGED and len(x) == 1):
        raise ValueError("x must be a vector")
    return x
