"""Helpers for kernel changes whose mechanisms come from public bug reports.

The code and the labels are model-written. Each check has a good side and a changed one, and
CATALOGUE_SIDE picks which. Its inputs are what the package's own test would plausibly have had.
`fault_x(trigger=True)` builds the input that shows the fault, and ulpwatch never passes it.
"""

import math
import os

import torch
import torch.nn.functional as F

CHANGED = os.environ.get("CATALOGUE_SIDE") == "after"
f32, f16, bf16, fp8, i32 = (
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.int32,
)
lib = torch.library.Library("reports", "FRAGMENT")


def dense(result):
    if isinstance(result, torch.Tensor):
        return result.clone(memory_format=torch.contiguous_format)
    return result if result is None else type(result)(map(dense, result))


def like(x, *_):
    return x.new_empty(x.shape)


def op(name, schema, kernel, fake=like, backward=None, wrt=1):
    """Register an opaque custom op. `backward` is another, for the first `wrt` arguments."""
    lib.define(name + schema)
    lib.impl(name, lambda *args: dense(kernel(*args)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"reports::{name}", lambda *args: dense(fake(*args)), lib=lib)
    if backward:
        grads = op(
            f"{name}_backward",
            f"(Tensor g, {schema[1:].split(' -> ')[0]} -> Tensor[]",
            lambda g, *args: [
                d.to(x.dtype) for d, x in zip(backward(g, *args), args, strict=False)
            ],
            lambda g, *args: [like(x) for x in args[:wrt]],
        )

        def save(ctx, inputs, output):
            ctx.save_for_backward(*(x for x in inputs if isinstance(x, torch.Tensor)))
            ctx.scalars = [x for x in inputs if not isinstance(x, torch.Tensor)]

        def differentiate(ctx, g):
            args = (*ctx.saved_tensors, *ctx.scalars)
            return *grads(g, *args), *[None] * (len(args) - wrt)

        torch.library.register_autograd(
            f"reports::{name}", differentiate, setup_context=save, lib=lib
        )
    packet = getattr(torch.ops.reports, name)
    return lambda *args: packet(*args)


def rand(*shape, dtype=f32, scale=1.0, grad=False):
    return (torch.randn(*shape) * scale).to(dtype).requires_grad_(grad)


def rms(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def attention(q, k, v):
    return ((q.float() @ k.float().mT / math.sqrt(q.shape[-1])).softmax(-1) @ v.float()).to(q.dtype)


def linear(x, w):
    return (x.float() @ w.float().T).to(x.dtype)


def token_losses(x, target):
    return F.cross_entropy(x.float(), target, reduction="none")


def per_token(x, target):
    return x.new_empty(x.shape[0], dtype=f32)


def logit_gradient(x, target):
    return x.float().softmax(-1) - F.one_hot(target, x.shape[1])
