"""Common mistakes in kernels, written in Python so that they need no build. Each check here fails.

`docs/failures.md` says how to read what ulpwatch prints for them.
"""

import torch

from ulpwatch import Case, Dynamic, check


@check(dtype=[torch.bfloat16])
def row_sum(dtype):
    """It keeps the running sum in the input's type, and not in float32."""

    def row_sum(x):
        total = torch.zeros_like(x[:, 0])
        for column in x.unbind(1):
            total = total + column
        return total

    return Case(row_sum, lambda x: x.sum(1), args=(torch.rand(64, 256, dtype=dtype),))


@check()
def tiled_double():
    """It works in tiles of 32 columns, and drops the last tile if that is not full."""

    def double(x):
        out, whole = torch.zeros_like(x), x.shape[1] // 32 * 32
        out[:, :whole] = 2 * x[:, :whole]
        return out

    return Case(double, lambda x: 2 * x, args=(torch.randn(4, 80),))


@check()
def square():
    """Its backward lacks the factor of 2."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, upstream):
            return upstream * ctx.saved_tensors[0]

    return Case(Square.apply, lambda x: x * x, args=(torch.randn(500, requires_grad=True),))


@check()
def negate():
    """It reads its input's memory as if that were contiguous."""

    def negate(x):
        return -x.as_strided(x.shape, (x.shape[1], 1))

    return Case(negate, lambda x: -x, args=(torch.randn(8, 16),))


@check(rows=Dynamic(48, 37))
def scale(rows):
    """It is a custom op with no fake kernel, so it cannot be traced."""
    return Case(triple, lambda x: 3 * x, args=(torch.randn(rows, 16),), modes=["compile"])


@torch.library.custom_op("mistakes::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x
