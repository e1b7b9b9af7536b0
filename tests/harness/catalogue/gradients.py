"""Faults in backward."""

import torch
from _changes import BF16, changed, in_fp32, op, randn, raw

from ulpwatch import Case, check

UNARY, BINARY = "(Tensor x) -> Tensor", "(Tensor x, Tensor y) -> Tensor"


def sine(name, backward):
    kernel = op(name, UNARY, in_fp32(torch.sin), backward=backward)
    return Case(kernel, torch.sin, args=(randn(16, 24, grad=True),))


def right(g, x):
    return g * x.cos()


@check()
def faulty_gradient_slightly_scaled():
    return sine("scaled", changed(right, lambda g, x: right(g, x) * (1 + 2e-6)))


@check()
def faulty_gradient_from_narrow_save():
    return sine("narrow_save", changed(right, lambda g, x: g * x.half().float().cos()))


@check()
def faulty_gradient_missing():
    return sine("missing", changed(right, lambda g, x: None))


@check()
def faulty_upstream_assumed_dense():
    def kernel(g, x):
        g = changed(g, raw(g).view(g.shape) if len(raw(g)) == g.numel() else g)
        return (g * x.cos()).contiguous()

    return sine("dense_upstream", op("dense_upstream_backward", BINARY, kernel))


@check()
def faulty_upstream_overwritten():
    return sine("overwritten", changed(right, lambda g, x: g.mul_(x.cos())))


@check()
def faulty_gradient_sent_to_wrong_place():
    backward = changed(lambda g, x: g.roll(-1, 1), lambda g, x: g.roll(1, 1))
    kernel = op("rolled", UNARY, lambda x: x.roll(1, 1).contiguous(), backward=backward)
    return Case(kernel, lambda x: x.roll(1, 1), args=(randn(8, 9, grad=True),))


def lookup(name, backward, dtype):
    kernel = op(
        name,
        BINARY,
        lambda x, y: x[y].contiguous(),
        fake=lambda x, y: x.new_empty(y.shape[0], x.shape[1]),
        backward=lambda g, x, y: (backward(g, x, y), None),
    )
    indices = torch.randint(2000, (64,)).where(torch.rand(64) < 0.3, torch.randint(3, (64,)))
    args = (randn(2000, 16, dtype=dtype, grad=True), indices)
    return Case(kernel, lambda table, rows: table.float()[rows].to(dtype), args=args)


def scatter_add(g, x, y):
    return torch.zeros_like(x, dtype=torch.float32).index_add(0, y, g.float()).to(x.dtype)


@check()
def faulty_gradient_drops_repeats():
    overwriting = changed(scatter_add, lambda g, x, y: torch.zeros_like(x).index_copy(0, y, g))
    return lookup("repeats", overwriting, torch.float32)


@check()
def faulty_sparse_gradient_summed_in_bf16():
    def narrow(g, x, y):
        total = torch.zeros_like(x)
        for part, rows in zip(g.split(8), y.split(8), strict=True):
            total = total + scatter_add(part, x, rows)
        return total

    return lookup("narrow_scatter", changed(scatter_add, narrow), BF16)


@check()
def faulty_softmax_gradient_drops_term():
    def backward(g, x):
        y = x.softmax(-1)
        return y * (g - changed(1, 0.999) * (g * y).sum(-1, keepdim=True))

    kernel = op("softmax", UNARY, in_fp32(lambda x: x.softmax(-1)), backward=backward)
    return Case(kernel, lambda x: x.softmax(-1), args=(randn(8, 2000, grad=True),))


_saved = {}


class SavesGlobally(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        changed(ctx.__dict__, _saved)["cosine"] = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * changed(ctx.__dict__, _saved)["cosine"]


@check()
def faulty_saved_outside_the_call():
    return Case(SavesGlobally.apply, torch.sin, args=(randn(16, 24, grad=True),))


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, g):
        x, y = ctx.saved_tensors
        return g * y, g * x if ctx.needs_input_grad[changed(1, 0)] else None


@check()
def faulty_wrong_needs_input_grad():
    return Case(Product.apply, torch.mul, args=(randn(50, grad=True), randn(50, grad=True)))


@check()
def faulty_second_output_detached():
    def both(x):
        return x.sin(), changed(x, x.detach()).cos()

    return Case(both, lambda x: (x.sin(), x.cos()), args=(randn(50, grad=True),))
