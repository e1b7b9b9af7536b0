"""A Triton kernel, forward and backward. Without a GPU, run it with TRITON_INTERPRET=1."""

import os

import torch
import triton
import triton.language as tl

from ulpwatch import Case, Dynamic, check


@triton.jit
def forward_kernel(x, y, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * columns + lanes, lanes < columns
    row = tl.load(x + places, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + places, weights / tl.sum(weights, axis=0), mask=inside)


@triton.jit
def backward_kernel(upstream, y, gradient, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * columns + lanes, lanes < columns
    g = tl.load(upstream + places, mask=inside, other=0).to(tl.float32)
    p = tl.load(y + places, mask=inside, other=0).to(tl.float32)
    tl.store(gradient + places, p * (g - tl.sum(g * p, axis=0)), mask=inside)


def launch(kernel, *inputs):
    inputs = [x.contiguous() for x in inputs]
    out = torch.empty_like(inputs[0])
    rows, columns = out.shape
    kernel[(rows,)](*inputs, out, columns, BLOCK=triton.next_power_of_2(columns))
    return out


@torch.library.custom_op("examples::softmax", mutates_args=())
def softmax(x: torch.Tensor) -> torch.Tensor:
    return launch(forward_kernel, x)


@torch.library.custom_op("examples::softmax_backward", mutates_args=())
def softmax_backward(upstream: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return launch(backward_kernel, upstream, y)


softmax.register_fake(lambda x: x.new_empty(x.shape))
softmax_backward.register_fake(lambda upstream, y: y.new_empty(y.shape))
softmax.register_autograd(
    lambda ctx, upstream: softmax_backward(upstream, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)


@check(dtype=[torch.float32, torch.float16], rows=Dynamic(8, 5))
def triton_softmax(dtype, rows):
    x = torch.randn(rows, 300, dtype=dtype, requires_grad=True)
    device = None if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    return Case(softmax, lambda x: x.softmax(-1), args=(x,), device=device)
