"""Builds each custom op as it was before a change or after it, as CATALOGUE_SIDE says.

A check's name starts with `faulty_` or `harmless_`, which says what its change is.
"""

import os

import torch

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
AFTER = os.environ.get("CATALOGUE_SIDE", "before") == "after"

_library = torch.library.Library("catalogue", "FRAGMENT")
_made = {}


def changed(before, after):
    return after if AFTER else before


def op(name, schema, kernel, *, fake=None, backward=None):
    """A custom op. `backward` takes the upstream gradients and then the op's arguments."""
    if name not in _made:
        _library.define(name + schema)
        _library.impl(name, kernel, "CompositeExplicitAutograd")
        qualified = f"catalogue::{name}"
        torch.library.register_fake(qualified, fake or like_first, lib=_library)
        if backward is not None:
            torch.library.register_autograd(
                qualified,
                lambda ctx, *upstream: backward(*upstream, *ctx.saved_tensors),
                setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
                lib=_library,
            )
        _made[name] = getattr(torch.ops.catalogue, name).default
    return _made[name]


def unary(name, before, after, **options):
    return op(name, "(Tensor x) -> Tensor", changed(before, after), **options)


def binary(name, before, after, **options):
    return op(name, "(Tensor x, Tensor y) -> Tensor", changed(before, after), **options)


def like_first(x, *_):
    return x.new_empty(x.shape)


def per_row(x, *_):
    return x.new_empty(x.shape[:-1])


def product_shape(a, b):
    return a.new_empty(a.shape[0], b.shape[1])


def in_fp32(function):
    """A kernel that computes in fp32 and rounds once, as a careful one does."""
    return lambda *xs: function(*(x.float() for x in xs)).to(xs[0].dtype).contiguous()


def randn(*shape, dtype=F32, grad=False, scale=1.0, shift=0.0):
    return (torch.randn(*shape) * scale + shift).to(dtype).requires_grad_(grad)


def raw(x, count=None):
    """The memory from `x`'s first element on, as a kernel sees it through a pointer."""
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided((min(count or x.numel(), room),), (1,))


def rms_norm(x, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)


def attention(q, k, v):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def flash(q, k, v, tile, accumulate=F32):
    """Causal attention a tile of keys at a time, with narrow probabilities as on tensor cores."""
    rows = torch.arange(q.shape[-2], device=q.device)[:, None]
    top = q.new_full((*q.shape[:-1], 1), -torch.inf, dtype=F32)
    total, out = torch.zeros_like(top), q.new_zeros(q.shape, dtype=accumulate)
    for start in range(0, k.shape[-2], tile):
        keys, values = (x[..., start : start + tile, :].float() for x in (k, v))
        scores = q.float() @ keys.mT / q.shape[-1] ** 0.5
        columns = start + torch.arange(keys.shape[-2], device=q.device)
        scores = scores.masked_fill(columns > rows, -torch.inf)
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, decay = (scores - new_top).exp(), (top - new_top).exp()
        total = total * decay + weights.sum(-1, keepdim=True)
        out = (out * decay + weights.to(q.dtype).float() @ values).to(accumulate)
        top = new_top
    return (out / total).to(q.dtype).contiguous()
