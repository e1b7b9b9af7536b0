"""A Triton kernel that is wrong in a configuration that its autotuner does not pick."""

import torch
import triton
import triton.language as tl

from ulpwatch import Case, check


@triton.autotune(
    [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})],
    key=["size"],
    do_bench=lambda *_, **__: [1, 1, 1],  # The interpreter has no timer, and the first wins a tie.
)
@triton.jit
def double_kernel(x, y, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, 32)
    tl.store(y + places, 2 * tl.load(x + places, mask=places < size), mask=places < size)


def double(x):
    y, size = torch.zeros(x.shape, dtype=x.dtype), x.numel()
    double_kernel[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](x.contiguous(), y, size)
    return y


@check()
def autotuned():
    return Case(double, lambda x: 2 * x, (torch.randn(128),))
