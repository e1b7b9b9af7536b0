"""The ops of `suite.py` and `op_tests.py`. The one that TRUNCATE names loses its low 16 bits."""

import os

import torch


def scale(x):
    return _stored("scale", _widened(x) * 1.7, x.dtype)


def off_at_odd_widths(x):
    """At an odd width it is about 92 ULP off in float32."""
    factor = 1.7 * (1 + 1.77e-5) if x.shape[-1] % 2 else 1.7
    return _stored("off_at_odd_widths", x * factor, x.dtype)


def misspelt_when_strided(x):
    if x.stride(-1) > 1 and x.stride(0) > x.stride(-1):
        x = contigous(x)  # noqa: F821
    return _stored("misspelt_when_strided", x * 1.7, x.dtype)


@torch.library.custom_op("released::padded_fake", mutates_args=())
def padded_fake(x: torch.Tensor) -> torch.Tensor:
    return _stored("padded_fake", x * 1.7, x.dtype).contiguous()


@padded_fake.register_fake
def _(x):
    return x.new_empty(*x.shape[:-1], (x.shape[-1] + 31) // 32 * 32)


def drops_nan_and_tail(x):
    """It fails the NaN probe, and leaves the columns after the last whole 32 at zero."""
    y = torch.where(x.isnan(), 0, _widened(x) * 1.7)
    y[..., x.shape[-1] // 32 * 32 :] = 0
    return _stored("drops_nan_and_tail", y, x.dtype)


def drops_tail(x):
    y = x * 1.7
    y[..., x.shape[-1] // 32 * 32 :] = 0
    return _stored("drops_tail", y, x.dtype)


def _widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _stored(op, y, dtype):
    if os.environ.get("TRUNCATE") == op and y.dtype == torch.float32:
        y = (y.view(torch.int32) & -65536).view(torch.float32)
    return y.to(dtype)
