"""Cases for the tracing modes."""

import torch
from torch import nn

from ulpwatch import Case, Dynamic, check

EXPORTS = ["export", "export_strict", "joint"]


@torch.library.custom_op("traced::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("traced::no_fake", mutates_args=())
def no_fake(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("traced::bad_backward", mutates_args=())
def bad_backward(x: torch.Tensor) -> torch.Tensor:
    return x + 1


bad_backward.register_fake(torch.empty_like)
bad_backward.register_autograd(lambda ctx, g: no_fake(g) - 1)


@torch.library.custom_op("traced::bad_strides", mutates_args=())
def bad_strides(x: torch.Tensor) -> torch.Tensor:
    return (x + 1).T.contiguous().T


bad_strides.register_fake(lambda x: x.new_empty(x.shape))


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g * 1.01


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


@check(rows=Dynamic(1, 40, 33))
def dynamic_rows(rows):
    modes = ["compile", *EXPORTS, "aoti", "executorch"]
    return Case(cube, lambda x: x * x * x, args=(randn(rows, 200),), modes=modes)


@check()
def jagged():
    def op(values, keep):
        return values[keep] * 2

    size = int(torch.randint(3000, 4000, ()))
    return Case(op, op, args=(randn(size), torch.rand(size) < 0.8), modes=["compile", *EXPORTS])


@check(scale=Dynamic(2, 3, 5))
def scalar(scale):
    return Case(torch.mul, torch.mul, args=(randn(3000), scale), modes=EXPORTS)


@check(rows=Dynamic(9, 12))
def stateful(rows):
    return Case(
        nn.BatchNorm1d(3000), nn.BatchNorm1d(3000), args=(randn(rows, 3000),), modes=EXPORTS
    )


@check()
def in_place():
    def op(x, y):
        x.add_(y)

    return Case(op, op, args=(torch.randn(3000), torch.randn(3000)), modes=EXPORTS)


@check(rows=Dynamic(40, 33))
def specialised(rows):
    def op(x):
        return x.view(int(x.shape[0]), -1) * 2

    return Case(op, lambda x: x * 2, args=(randn(rows, 100),), modes=["compile", *EXPORTS])


@check(rows=Dynamic(40, 33))
def branches(rows):
    def op(x):
        return x if x.shape[0] > 35 else x.view(-1).view(x.shape)

    return Case(lambda x: op(x).sum(), torch.sum, args=(torch.randn(rows, 3),), modes=["compile"])


@check(layer=["break", "dynamo", "autograd", "inductor"])
def fails_in(layer):
    op = {
        "break": lambda x: (torch._dynamo.graph_break(), x + 1)[1],
        "dynamo": no_fake,
        "autograd": bad_backward,
        "inductor": bad_strides,
    }[layer]
    x = torch.randn(60, 50, requires_grad=layer == "autograd")
    return Case(op, lambda x: x + 1, args=(x,), modes=["compile"])


class Classifier(nn.Module):
    def __init__(self, through):
        super().__init__()
        self.linear, self.through = nn.Linear(16, 5), through

    def forward(self, x, labels):
        return nn.functional.cross_entropy(self.through(self.linear(x)), labels)


@check()
def planted_gradient():
    return Case(
        Classifier(WrongGradient.apply),
        Classifier(torch.clone),
        args=(torch.randn(32, 16), torch.randint(5, (32,))),
        modes=["export", "joint", "executorch"],
    )
